//! Fills and drains maps on two threads. With an argument, one thread does so for ever.

use std::collections::BTreeMap;

#[inline(never)]
fn work(seed: usize) -> usize {
    let words = (0..5000).map(|i| (((i + seed) * 7919 % 10007).to_string(), i));
    let mut map = BTreeMap::new();
    map.extend(words);
    map.into_keys().map(|word| word.len()).sum()
}

fn main() {
    if std::env::args().len() > 1 {
        println!("ready=1");
        (0..).for_each(|seed| _ = std::hint::black_box(work(seed)));
    }
    let all = || std::hint::black_box((0..1200).map(work).sum::<usize>());
    let other = std::thread::spawn(all);
    assert_eq!(all(), other.join().unwrap());
}
