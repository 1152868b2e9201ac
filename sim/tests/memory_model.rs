//! The race check against the PTX manual's memory consistency model, on random programs of several blocks.
//!
//! A program is a list of steps by a few threads, which hand over through flags with any order, scope and fence. A thread
//! waits only for what stands earlier in the list, so each program ends, and each read of a flag has one outcome. The
//! model is worked out here on sets of accesses, without clocks or shadows, and without running anything.

use lanescope_sim::{Argument, Device, Gpu, Kind, Launch, Options};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// The threads of the programs, each as a block and a thread's index in it.
const THREADS: [(u32, u32); 6] = [(0, 0), (0, 1), (0, 32), (1, 0), (1, 32), (2, 0)];
const WORDS: usize = 2;
const STEPS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scope {
    Block,
    Gpu,
}

/// A thread, and the scope of something that it does.
type ScopedThread = (usize, Scope);
/// A set of steps, with a bit for each step's index.
type Accesses = u32;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Load(usize),
    /// A store of a value that no other step stores.
    Store(usize),
    Atomic(usize),
    Fence,
    /// A barrier of the thread's block.
    Barrier,
    /// A write to the flag whose index is this step's index.
    Signal {
        releases: bool,
    },
    /// A relaxed compare-and-swap that passes a flag on, which continues its release sequence.
    Relay {
        flag: usize,
    },
    Await {
        flag: usize,
        acquires: bool,
    },
}

type Step = (ScopedThread, Action);

/// Whether two strong operations are morally strong: the scope of each includes the thread of the other.
fn are_morally_strong((a, of_a): ScopedThread, (b, of_b): ScopedThread) -> bool {
    THREADS[a].0 == THREADS[b].0 || (of_a, of_b) == (Scope::Gpu, Scope::Gpu)
}

/// The first operation of a release pattern, and the accesses that come before it in causality order.
type Release = (ScopedThread, Accesses);

#[derive(Clone, Default)]
struct Thread {
    before: Accesses,
    fences: Vec<Release>,
    /// The release patterns whose writes the thread has observed.
    observed: Vec<Release>,
}

impl Thread {
    fn acquire(&mut self, actor: ScopedThread, releases: &[Release]) {
        for &(releaser, accesses) in releases {
            if are_morally_strong(releaser, actor) {
                self.before |= accesses;
            }
        }
    }
}

/// The word, whether the step writes it, and whether it is strong. Flags follow the data.
fn access(position: usize, action: Action) -> Option<(usize, bool, bool)> {
    match action {
        Action::Load(word) => Some((word, false, false)),
        Action::Store(word) => Some((word, true, false)),
        Action::Atomic(word) => Some((word, true, true)),
        Action::Signal { .. } => Some((WORDS + position, true, true)),
        Action::Relay { flag } => Some((WORDS + flag, true, true)),
        Action::Await { flag, .. } => Some((WORDS + flag, false, true)),
        Action::Fence | Action::Barrier => None,
    }
}

/// Whether two accesses conflict, are not morally strong, and are not in causality order.
fn has_race(steps: &[Step]) -> bool {
    has_race_given(steps, true)
}

/// The check does not let observation order excuse a scope that is too narrow: see `docs/reference/hazards.md`.
fn depends_on_observation(steps: &[Step]) -> bool {
    has_race(steps) != has_race_given(steps, false)
}

fn has_race_given(steps: &[Step], has_observation_order: bool) -> bool {
    let mut threads = vec![Thread::default(); THREADS.len()];
    let mut flags = vec![Vec::<Release>::new(); STEPS];
    for (position, &(actor, action)) in steps.iter().enumerate() {
        let own = &mut threads[actor.0];
        if let Some((word, writes, is_strong)) = access(position, action) {
            let races = |(earlier, &(other, action)): (usize, &Step)| {
                access(earlier, action).is_some_and(|(other_word, other_writes, other_is_strong)| {
                    let is_morally_strong = is_strong && other_is_strong && are_morally_strong(actor, other);
                    other_word == word
                        && (writes || other_writes)
                        && !is_morally_strong
                        && own.before >> earlier & 1 == 0
                })
            };
            if steps[..position].iter().enumerate().any(races) {
                return true;
            }
            // A write that a strong read observes comes before all that follows the read.
            let is_observed = |at: &usize| {
                word >= WORDS
                    && access(*at, steps[*at].1)
                        .is_some_and(|(other_word, other_writes, _)| other_word == word && other_writes)
            };
            own.before |= (0..position)
                .filter(|at| has_observation_order && is_observed(at))
                .fold(1 << position, |all, at| all | 1 << at);
        }
        match action {
            Action::Fence => {
                own.acquire(actor, &own.observed.clone());
                own.fences.push((actor, own.before));
            }
            Action::Signal { releases } => {
                flags[position] = own.fences.iter().copied().chain(releases.then_some((actor, own.before))).collect();
            }
            Action::Relay { flag } => {
                own.observed.extend(&flags[flag]);
                flags[flag].extend(&own.fences);
            }
            Action::Await { flag, acquires } => {
                own.observed.extend(&flags[flag]);
                own.acquire(actor, if acquires { &flags[flag] } else { &[] });
            }
            Action::Barrier => {
                let block = || (0..THREADS.len()).filter(|&thread| THREADS[thread].0 == THREADS[actor.0].0);
                // Beyond the manual, as on a GPU: the two halves of a pattern may be in two threads with a barrier between.
                let mut all = Thread::default();
                for own in block().map(|thread| &threads[thread]) {
                    all.before |= own.before;
                    all.fences
                        .extend(own.fences.iter().filter(|release| !all.fences.contains(release)).collect::<Vec<_>>());
                    all.observed.extend(
                        own.observed.iter().filter(|release| !all.observed.contains(release)).collect::<Vec<_>>(),
                    );
                }
                for thread in block() {
                    threads[thread] = all.clone();
                }
            }
            _ => {}
        }
    }
    false
}

fn random_step(random: &mut Xoshiro256PlusPlus, steps: &[Step]) -> Step {
    let scope = if random.random_ratio(1, 4) { Scope::Block } else { Scope::Gpu };
    // Steps often follow as in a handover, in which only the wait is another thread's.
    let previous = steps.last().filter(|_| random.random_bool(0.7));
    let choice = match previous.map(|step| step.1) {
        Some(Action::Signal { .. } | Action::Relay { .. }) => random.random_range(9..14),
        Some(Action::Await { .. }) => random.random_range(0..7),
        Some(Action::Load(_) | Action::Store(_) | Action::Atomic(_)) => *[5, 8, 15, 15].choose(random).unwrap(),
        _ => random.random_range(0..16),
    };
    let last = previous.filter(|_| !(9..14).contains(&choice)).map(|step| step.0.0);
    let thread = last.unwrap_or(random.random_range(0..THREADS.len()));
    let word = random.random_range(0..WORDS);
    let signals: Vec<_> = (0..steps.len()).filter(|&at| matches!(steps[at].1, Action::Signal { .. })).collect();
    let flag = signals[signals.len().saturating_sub(2)..].choose(random).copied();
    let is_used = |flag: usize| {
        (flag + 1..steps.len()).any(|at| access(at, steps[at].1).is_some_and(|(word, ..)| word == WORDS + flag))
    };
    let action = match (choice, flag) {
        (0..2, _) => Action::Load(word),
        (2..4, _) => Action::Store(word),
        (4, _) => Action::Atomic(word),
        (5..8, _) => Action::Fence,
        (8, _) => Action::Barrier,
        (9..13, Some(flag)) => Action::Await { flag, acquires: random.random_bool(0.5) },
        (13, Some(flag)) if !is_used(flag) && (scope, steps[flag].0.1) == (Scope::Gpu, Scope::Gpu) => {
            Action::Relay { flag }
        }
        _ => Action::Signal { releases: random.random_bool(0.5) },
    };
    // With a narrow scope, a wait for a relay would race with the first write or not, depending on when it starts.
    let is_relayed =
        matches!(action, Action::Await { flag, .. } if steps.iter().any(|step| step.1 == Action::Relay { flag }));
    ((thread, if is_relayed { Scope::Gpu } else { scope }), action)
}

fn ptx(steps: &[Step]) -> String {
    let step = |(position, &((thread, scope), action)): (usize, &Step)| {
        let scope = if scope == Scope::Gpu { "gpu" } else { "cta" };
        let (block, thread) = THREADS[thread];
        let place = format!("[%data+{}]", 4 * access(position, action).map_or(0, |(word, ..)| word));
        let order = |is_ordered: bool, name| if is_ordered { name } else { "relaxed" };
        let spin = |read: String, value: usize| {
            format!("S{position}: {read} setp.ne.u32 %p, %r, {value}; @%p bra S{position};")
        };
        let code = match action {
            Action::Barrier => return format!("setp.eq.u32 %p, %b, {block}; @%p bar.sync 0;\n"),
            Action::Load(_) => format!("ld.global.u32 %r, {place}; setp.eq.u32 %p, %r, 7777; @%p trap;"),
            Action::Store(_) => format!("st.global.u32 {place}, {};", 100 + position),
            Action::Atomic(_) => format!("red.relaxed.{scope}.global.add.u32 {place}, 1;"),
            Action::Fence => format!("fence.acq_rel.{scope};"),
            Action::Signal { releases } => format!("st.{}.{scope}.global.u32 {place}, 1;", order(releases, "release")),
            Action::Relay { .. } => spin(format!("atom.relaxed.{scope}.global.cas.b32 %r, {place}, 1, 2;"), 1),
            Action::Await { flag, acquires } => {
                let relays = steps.iter().filter(|step| step.1 == Action::Relay { flag }).count();
                spin(format!("ld.{}.{scope}.global.u32 %r, {place};", order(acquires, "acquire")), 1 + relays)
            }
        };
        format!("setp.ne.u32 %p, %me, {}; @%p bra E{position}; {code} E{position}:\n", 64 * block + thread)
    };
    format!(
        ".version 8.0 .entry test(.param .u64 data) {{ .reg .pred %p; .reg .b32 %r, %b, %me; .reg .b64 %data;
        ld.param.u64 %data, [data]; mov.u32 %b, %ctaid.x; mov.u32 %me, %tid.x; mad.lo.u32 %me, %b, 64, %me;\n{} ret; }}",
        steps.iter().enumerate().map(step).collect::<String>()
    )
}

/// Whether the last step is an access to data that another thread has touched, so that only synchronisation can save it.
fn needs_order(steps: &[Step]) -> bool {
    let uses = |at: usize| {
        access(at, steps[at].1)
            .filter(|&(word, ..)| word < WORDS)
            .map(|(word, writes, _)| (word, writes, THREADS[steps[at].0.0].0))
    };
    let last = steps.len() - 1;
    uses(last)
        .is_some_and(|new| (0..last).filter_map(uses).any(|old| old.0 == new.0 && old.2 != new.2 && old.1 != new.1))
}

#[test]
fn the_verdict_is_that_of_the_memory_model() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut racy = 0;
    let mut ordered = 0;
    let rounds = std::env::var("LANESCOPE_FUZZ_ROUNDS").map_or(100, |rounds| rounds.parse().unwrap()) * 20;
    for round in 0..rounds {
        // Most random programs race early on, so each step but the last is added only if it causes no race.
        let mut steps = Vec::new();
        while steps.len() < STEPS {
            steps.push(random_step(&mut random, &steps));
            let is_last = steps.len() == STEPS;
            let races = has_race(&steps);
            let is_wanted = if round % 2 == 0 { !races && needs_order(&steps) } else { races };
            let is_dropped = if is_last { !is_wanted && random.random_ratio(99, 100) } else { races };
            if is_dropped || depends_on_observation(&steps) {
                steps.pop();
            }
        }
        let mut device = Device::new(&Gpu::SM_90);
        let text = ptx(&steps);
        let data = device.allocate("data", 4 * (WORDS + STEPS) as u64).unwrap();
        let module = device.load(&text).unwrap();
        let launch = Launch::new([3, 1, 1], [64, 1, 1], vec![Argument::Address(data)]);
        let report = device.launch(&module, &launch, &Options::default()).unwrap();
        let found = report.findings.iter().any(|finding| finding.kind == Kind::Race);
        assert!(report.complete && found == has_race(&steps), "round {round}: {text}\n{:#?}", report.findings);
        racy += usize::from(found);
        ordered += usize::from(!found && (1..=STEPS).any(|end| needs_order(&steps[..end])));
    }
    assert!(
        racy > rounds / 4 && ordered > rounds / 20,
        "of {rounds} programs, {racy} race and {ordered} need their order"
    );
}
