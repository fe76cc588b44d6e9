//! Fills and drains maps on two threads.

use std::collections::BTreeMap;

#[inline(never)]
fn work(seed: usize) -> usize {
    let words = (0..5000).map(|i| (((i + seed) * 7919 % 10007).to_string(), i));
    let mut map = BTreeMap::new();
    map.extend(words);
    map.into_keys().map(|word| word.len()).sum()
}

fn main() {
    let all = || std::hint::black_box((0..1200).map(work).sum::<usize>());
    let other = std::thread::spawn(all);
    assert_eq!(all(), other.join().unwrap());
}
