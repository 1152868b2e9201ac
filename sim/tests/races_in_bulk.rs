//! The race check's compact forms, runs of lanes in global memory and stages of a pipeline, against the definition.

use lanescope_sim::{Argument, Device, Gpu, Kind, Launch, Options};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const BYTES: u32 = 1 << 12;

fn has_finding(text: &str, blocks: u32) -> bool {
    let mut device = Device::new(&Gpu::SM_90);
    let data = device.allocate("data", BYTES.into()).unwrap();
    device.write(data, &[0; BYTES as usize]).unwrap();
    let module = device.load(text).unwrap();
    let launch = Launch::new([blocks, 1, 1], [64, 1, 1], vec![Argument::Address(data)]);
    let report = device.launch(&module, &launch, &Options::default()).unwrap();
    assert!(report.complete, "{:#?}", report.findings);
    report.findings.iter().any(|finding| matches!(finding.kind, Kind::Race | Kind::AsyncHazard))
}

/// The first lanes of one of four warps, two to a block, access memory at even steps.
#[derive(Clone, Copy, Debug)]
struct Run {
    warp: u32,
    lanes: u32,
    start: u32,
    step: u32,
    bytes: u32,
    writes: bool,
    /// How many barriers come before it.
    epoch: u32,
}

impl Run {
    fn random(random: &mut Xoshiro256PlusPlus, epoch: u32) -> Self {
        let bytes = 1 << random.random_range(0..3);
        Self {
            warp: random.random_range(0..4),
            lanes: 1 << random.random_range(0..6),
            start: bytes * random.random_range(0..192 / bytes),
            step: bytes * [0, 1, 1, 2, 3, 8][random.random_range(0..6)],
            bytes,
            writes: random.random_ratio(1, 3),
            epoch,
        }
    }

    fn races_with(&self, other: &Self) -> bool {
        let is_ordered = self.warp / 2 == other.warp / 2 && self.epoch != other.epoch;
        let overlap = |[one, another]: [u32; 2]| {
            let [first, second] = [self.start + one * self.step, other.start + another * other.step];
            (self.warp, one) != (other.warp, another) && first < second + other.bytes && second < first + self.bytes
        };
        let mut pairs = (0..self.lanes).flat_map(|one| (0..other.lanes).map(move |another| [one, another]));
        (self.writes || other.writes) && !is_ordered && pairs.any(overlap)
    }

    /// Each thread stores bytes that no other thread does, since equal stores are no race.
    fn ptx(&self) -> String {
        let Self { warp, lanes, start, step, bytes, .. } = self;
        let access = match self.writes {
            true => format!("st.global.u{} [%at+{start}], %own;", 8 * bytes),
            false => format!("ld.global.u{} %value, [%at+{start}]; @%p add.u32 %sum, %sum, %value;", 8 * bytes),
        };
        format!(
            "sub.u32 %lane, %t, {warp}*32; setp.lt.u32 %p, %lane, {lanes}; mad.wide.u32 %at, %lane, {step}, %data; @%p {access}"
        )
    }
}

fn races(runs: &[Run]) -> bool {
    runs.iter().any(|one| runs.iter().any(|other| one.races_with(other)))
}

#[test]
fn runs_of_lanes_race_when_the_definition_says_so() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for round in 0..400 {
        // Only the last run may race, and does so in every other round.
        let length = random.random_range(2..24);
        let mut runs = Vec::<Run>::new();
        let mut epoch = 0;
        while runs.len() < length {
            epoch += u32::from(random.random_ratio(1, 40));
            let mut run = Run::random(&mut random, epoch);
            // An update in place has a shortcut of its own.
            if let Some(&last) = runs.last().filter(|_| random.random_ratio(1, 5)) {
                run = Run { writes: true, lanes: run.lanes, epoch, ..last };
            }
            runs.push(run);
            if races(&runs) != (runs.len() == length && round % 2 == 1) {
                runs.pop();
            }
        }
        let mut body = String::new();
        for same_epoch in runs.chunk_by(|one, next| one.epoch == next.epoch) {
            body += &(same_epoch.iter().map(Run::ptx).collect::<Vec<_>>().join("\n") + "\nbar.sync 0;\n");
        }
        let text = format!(
            ".version 8.0 .entry test(.param .u64 data) {{
            .reg .pred %p; .reg .b32 %t, %b, %lane, %own, %value, %sum; .reg .b64 %data, %at;
            ld.param.u64 %data, [data]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mad.lo.u32 %t, %b, 64, %t;
            mad.lo.u32 %own, %t, 0x01010101, 0x01010101; mov.u32 %sum, 0;
            {body}
            mad.wide.u32 %at, %t, 4, %data; st.global.u32 [%at+2048], %sum; }}"
        );
        assert_eq!(has_finding(&text, 2), round % 2 == 1, "{runs:#?}");
    }
}

/// Thread 0 fills 1 KiB, which warp 1 reads, and then fills some of it again.
fn pipeline(waits: bool, reads: u32, releases: bool, refilled: std::ops::Range<u32>) -> String {
    let fill = |start: u32, bytes: usize, parity: u32| {
        format!(
            "@%first mbarrier.arrive.expect_tx.shared.b64 _, [full], {bytes};
            @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [stage+{start}], [%data], {bytes}, [full];
            FILL{parity}: mbarrier.try_wait.parity.shared.b64 %p, [full], {parity}; @!%p bra FILL{parity};"
        )
    };
    let [first, second] = [fill(0, 1024, 0), fill(refilled.start, refilled.len(), 1)];
    // The second fill never overtakes the consumer's wait, which would then see the wrong phase.
    let wait = "READY: mbarrier.try_wait.parity.shared.b64 %p, [full], 0; @!%p bra READY;";
    let wait = if waits { wait } else { "" };
    let [release, acquire] =
        if releases { ["fence.proxy.async; bar.arrive 1, 64;", "bar.sync 1, 64;"] } else { [""; 2] };
    format!(
        ".version 8.0 .target sm_90 .entry test(.param .u64 data) {{
        .shared .align 128 .b8 stage[1024]; .shared .align 8 .b64 full;
        .reg .pred %p, %first; .reg .b32 %t, %at, %i, %value, %sum; .reg .b64 %data, %out;
        ld.param.u64 %data, [data]; mov.u32 %t, %tid.x; setp.eq.u32 %first, %t, 0;
        @%first mbarrier.init.shared.b64 [full], 1; fence.proxy.async; bar.sync 0;
        setp.ge.u32 %p, %t, 32; @%p bra CONSUMER;
        {first} bar.sync 2, 64; {acquire} {second} ret;
        CONSUMER: {wait} bar.arrive 2, 64;
        mov.u32 %at, stage; mad.lo.u32 %at, %t, 4, %at; mov.u32 %i, 0; mov.u32 %sum, 0;
        READ: ld.shared.u32 %value, [%at+128]; add.u32 %sum, %sum, %value;
        add.u32 %i, %i, 1; setp.lt.u32 %p, %i, {reads}; @%p bra READ;
        {release} mad.wide.u32 %out, %t, 4, %data; st.global.u32 [%out+2048], %sum; }}"
    )
}

#[test]
fn a_stage_is_read_between_its_fills() {
    // The warp reads bytes 256 to 384. The most reads are more than a stage keeps.
    for reads in [1, 3, 5000] {
        for refilled in [0..1024, 0..512, 368..1024, 0..256, 384..1024] {
            for (waits, releases) in [(true, true), (true, false), (false, true)] {
                let overlaps = refilled.start < 384 && refilled.end > 256;
                let text = pipeline(waits, reads, releases, refilled.clone());
                assert_eq!(has_finding(&text, 1), !waits || !releases && overlaps, "{text}");
            }
        }
    }
}
