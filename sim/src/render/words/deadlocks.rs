//! The sentences for warps that can never go on.

use super::{Words, block_name};
use crate::render::{counted, thousands};
use crate::report::detail::{Deadlock, IncompleteBarrier, IncompleteMbarrier, MbarrierCause};

/// The most `mbarrier`s that get a note.
const MAX_MBARRIERS: usize = 8;

fn mbarrier_note(barrier: &IncompleteMbarrier) -> String {
    let IncompleteMbarrier { address, block, phase, expected_arrivals, arrivals, expected_bytes, bytes, .. } = barrier;
    let expected = counted((*expected_arrivals).into(), "arrival");
    let mut note = format!("{address} of {} is in phase {phase}, with {arrivals} of {expected}", block_name(*block));
    if (*expected_bytes, *bytes) != (0, 0) {
        note += &format!(" and {} of {} bytes", thousands((*bytes).into()), thousands((*expected_bytes).into()));
    }
    for waiter in &barrier.waiters {
        let place = waiter.at.place();
        note += &format!("; waiting for parity {} at {place}: {}", waiter.parity, waiter.warps.as_warps());
    }
    note
}

/// The headline and the help for the barrier that is the cause.
fn mbarrier_cause(barrier: &IncompleteMbarrier, cause: MbarrierCause) -> Words {
    let IncompleteMbarrier { address, expected_arrivals, arrivals, .. } = barrier;
    let [expected_bytes, bytes] = [barrier.expected_bytes, barrier.bytes].map(|bytes| thousands(bytes.into()));
    match cause {
        MbarrierCause::Bytes => {
            let otherwise = if barrier.bytes < barrier.expected_bytes { ", or make the missing copies" } else { "" };
            Words::new(format!("the mbarrier at {address} expects {expected_bytes} bytes, and the copies of this phase bring {bytes}"))
                .help(format!("expect {bytes} bytes{otherwise}: a box counts whole, filled elements too"))
        }
        MbarrierCause::NoBytes => {
            Words::new(format!("the mbarrier at {address} expects {expected_bytes} bytes, and no copy brings any"))
                .help("check that the copies of this phase are issued, and name this barrier")
        }
        MbarrierCause::Arrivals => {
            Words::new(format!("the mbarrier at {address} expects {expected_arrivals} arrivals in a phase, and gets only {arrivals}"))
                .help(format!("its count must be the number of arrivals: give it {arrivals}, or let the others arrive too"))
        }
        MbarrierCause::FirstParity => {
            Words::new(format!("this producer waits for the first phase of the mbarrier at {address}, which only its own copies could bring about"))
                .help("a stage is empty at first: wait for parity 1 in the first lap, which passes at once")
        }
        MbarrierCause::Unexpected => {
            Words::new(format!("copies bring {bytes} bytes to the mbarrier at {address}, and no thread arrives there"))
                .help("a phase needs its arrivals too: announce the bytes with `mbarrier.arrive.expect_tx`")
        }
        MbarrierCause::NoArrival => {
            Words::new(format!("this waits for phase {} of the mbarrier at {address}, at which nothing arrives", barrier.phase))
                .help("check the parity, which flips with each lap, and that both sides go round equally often")
        }
    }
}

pub(super) fn register_shortage(count: u32, initial: u32, held: &[u32]) -> Words {
    let groups: Vec<_> = held.chunks(4).map(|warps| warps.iter().max().unwrap_or(&0).to_string()).collect();
    let most = initial * groups.len() as u32;
    Words::new(format!("this setmaxnreg waits for {count} registers a thread, which the other warps never give up"))
        .note(format!("each thread has started with {initial}, and the warpgroups now hold {}", groups.join(", ")))
        .help(format!(
            "the counts of all warpgroups can add up to {most} at most: ask for fewer, or let the others give up more"
        ))
}

fn barrier_note(barrier: &IncompleteBarrier) -> String {
    let IncompleteBarrier { number, needed_threads, arrived_threads, waiting_warps, absent_warps } = barrier;
    let absent = match absent_warps.0 {
        0 => "the block has no more".into(),
        _ => format!("never coming: {}", absent_warps.as_warps()),
    };
    let waiting = waiting_warps.as_warps();
    format!(
        "barrier {number} needs {needed_threads} threads and has {arrived_threads}; waiting there: {waiting}; {absent}"
    )
}

pub(super) fn deadlock(deadlock: &Deadlock) -> Words {
    let Deadlock { is_loop, mbarriers, barriers, absent_from_cluster, exited_warps, blocks_not_started } = deadlock;
    let message = if *is_loop {
        "this loop never ends: its state recurs, and no thread is left to change it"
    } else {
        "this barrier waits for threads that never come"
    };
    let absent = absent_from_cluster.iter().map(|(block, warps)| {
        format!("never coming to the cluster's barrier: {}, {}", block_name(*block), warps.as_warps())
    });
    let cause = mbarriers.iter().find_map(|barrier| Some(mbarrier_cause(barrier, barrier.cause?)));
    let words = cause
        .unwrap_or_else(|| Words::new(message))
        .notes(mbarriers.iter().take(MAX_MBARRIERS).map(mbarrier_note))
        .notes(barriers.iter().map(barrier_note))
        .notes(absent)
        .notes((exited_warps.0 != 0).then(|| format!("exited: {}", exited_warps.as_warps())));
    if !mbarriers.is_empty() {
        words
    } else if *blocks_not_started > 0 {
        words
            .note(format!("{blocks_not_started} blocks have not started, since the GPU cannot hold more at once"))
            .help("blocks may wait for each other only if they are resident together: launch fewer")
    } else if *is_loop {
        words
    } else if absent_from_cluster.is_empty() {
        words.help("a barrier's thread count must be the number of threads that arrive at it")
    } else {
        words.help("every thread of the cluster must arrive at its barrier, or exit")
    }
}
