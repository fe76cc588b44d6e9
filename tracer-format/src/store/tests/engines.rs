//! Checks our encodings against pyarrow and other Parquet readers. This needs `python3` with
//! `xtask/requirements.txt`.

use std::process::Command;

use super::*;

/// Returns numbers that mostly take steps of `bits` bits and sometimes jump, so that delta pages
/// and plain pages alternate.
fn numbers_with_jumps(rng: &mut TestRng, rows: usize, bits: u32) -> Vec<i64> {
    let (mut number, odds) = (1 << 50, [3, 200, 2000][rng.random_range(0..3)]);
    let next = |_| {
        let bits = if rng.random_range(0..odds) == 0 { rng.random_range(27..45) } else { bits };
        number += rng.next_u64() as i64 >> (64 - bits);
        number
    };
    (0..rows).map(next).collect()
}

#[test]
fn every_engine_reads_every_column_as_pyarrow_does() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), seeded(5));
    let mut batches =
        Vec::from([1, 2, 9, 129, 257, 600].map(|rows| arbitrary_rows(&mut rng, rows)));
    for bits in [1, 8, 17, 25, 26, 27, 28, 29, 30, 31, 32, 33, 40] {
        let mut waits = arbitrary::<Wait>(&mut rng, 1500);
        let [starts, queued] = [(); 2].map(|()| numbers_with_jumps(&mut rng, waits.len(), bits));
        for ((wait, ts), runq_dur) in waits.iter_mut().zip(starts).zip(queued) {
            (wait.ts, wait.runq_dur) = (ts, (rng.random_range(0..4) > 0).then_some(runq_dur));
        }
        batches.push(Rows { waits, ..Rows::default() });
    }
    // This column has more distinct strings than a 16-bit index can number.
    let argv = Some((0..70_000).map(|number| number.to_string()).collect());
    let execs = vec![Exec { argv, ..arbitrary(&mut rng, 1).remove(0) }];
    batches.push(Rows { execs, ..Rows::default() });
    record(dir.path(), &batches);
    assert!(read_all(dir.path()).unwrap() == joined(&batches));

    let mut python = Command::new("python3");
    let output = python.args(["-B", "-c", include_str!("engines.py")]).arg(dir.path()).output();
    let output = output.expect("`python3` on PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let columns: usize = TABLES.iter().map(|table| 1 + table.columns.len()).sum();
    assert_eq!(String::from_utf8_lossy(&output.stdout), format!("compared {columns}\n"));
}
