//! A panic passes through three calls, five times over.

use std::hint::black_box;

struct Cart;

impl Cart {
    #[inline(never)]
    fn add(&self, depth: i32) -> i32 {
        assert!(depth != 0, "as planned");
        if depth < 0 { 1 } else { black_box(self.add(depth - 1)) + 1 }
    }
}

#[inline(never)]
fn checkout(depth: i32) -> i32 {
    black_box(std::panic::catch_unwind(|| black_box(Cart).add(depth)).unwrap_or(42))
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let sum: i32 = (0..5).map(|_| checkout(black_box(2))).sum();
    println!("sum={}", sum + checkout(black_box(-1)));
}
