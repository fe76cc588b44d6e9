//! One thread waits for ever on each of Rust's primitives, in a function that is named for it.

use std::hint::black_box;
use std::sync::{Barrier, Condvar, Mutex, RwLock, mpsc};
use std::thread;

static HELD: Mutex<()> = Mutex::new(());
static WRITTEN: RwLock<()> = RwLock::new(());

#[inline(never)]
fn on_mutex() {
    black_box(HELD.lock().is_ok());
}

#[inline(never)]
fn on_rwlock() {
    black_box(WRITTEN.read().is_ok());
}

#[inline(never)]
fn on_condition() {
    black_box(Condvar::new().wait_while(Mutex::new(()).lock().unwrap(), |()| true).is_ok());
}

#[inline(never)]
fn on_barrier() {
    black_box(Barrier::new(2).wait());
}

#[inline(never)]
fn on_channel() {
    let (_sender, receiver) = mpsc::channel::<u8>();
    black_box(receiver.recv().is_ok());
}

fn main() {
    let _guards = (HELD.lock(), WRITTEN.write());
    for body in [on_mutex, on_rwlock, on_condition, on_barrier, on_channel] {
        thread::spawn(body);
    }
    println!("pid={}", std::process::id());
    loop {
        thread::park();
    }
}
