// Threads that wait, each in its own way.
package com.shop;

import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;

class Waits {
    static class Till { long ring() { return 1; } }
    static class OtherTill extends Till { long ring() { return 2; } }

    static volatile Till till = new Till();
    static volatile boolean isCollecting;

    static void start(String name, Thread.State state, Runnable body) {
        Thread thread = new Thread(body, name);
        thread.start();
        while (thread.getState() != state) Thread.yield();
    }

    /** Returns once all the threads are blocked for good. */
    static void block() throws Exception {
        Object free = new Object();
        for (int index = 0; index < 30_000; index++) {
            checkout(free);
            deoptimised(false);
        }
        start("holder", Thread.State.TIMED_WAITING, Waits::hold);
        start("in-method", Thread.State.BLOCKED, Waits::neverCompiledMethod);
        start("in-block", Thread.State.BLOCKED, Waits::neverCompiledBlock);
        start("in-compiled", Thread.State.BLOCKED, () -> checkout(Waits.class));
        start("deoptimised", Thread.State.WAITING, () -> deoptimised(true));
        start("inventory-refresh-worker-12", Thread.State.WAITING, Waits::await);
        start("größenberechnung-für-körbe-€", Thread.State.WAITING, Waits::await);
        // The compiled code of `deoptimised` assumes that `Till` has no subclass.
        till = (Till) Class.forName("com.shop.Waits$OtherTill").getDeclaredConstructor().newInstance();
    }

    static synchronized void hold() {
        try {
            Thread.sleep(Long.MAX_VALUE);
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    static synchronized void neverCompiledMethod() {
        Cart.sink++;
    }

    static void neverCompiledBlock() {
        synchronized (Waits.class) {
            Cart.sink++;
        }
    }

    static void checkout(Object lock) {
        pay(lock);
    }

    static void pay(Object lock) {
        synchronized (lock) {
            Cart.sink++;
        }
    }

    static void deoptimised(boolean parks) {
        neverCompiledPark(parks);
        Cart.sink += till.ring();
    }

    static void neverCompiledPark(boolean parks) {
        while (parks) LockSupport.park();
    }

    static void await() {
        try {
            new CountDownLatch(1).await();
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    /** Collects garbage while one thread runs compiled code and another interpreted. */
    static void collect(int times) throws Exception {
        isCollecting = true;
        Thread[] threads = { new Thread(Waits::busy), new Thread(Waits::neverCompiledBusy) };
        for (Thread thread : threads) thread.start();
        for (int time = 0; time < times; time++) {
            Thread.sleep(5);
            System.gc();
        }
        isCollecting = false;
        for (Thread thread : threads) thread.join();
    }

    static void busy() {
        while (isCollecting) Cart.sink++;
    }

    static void neverCompiledBusy() {
        while (isCollecting) Cart.sink++;
    }

    /** Spins on a virtual thread, before and after it has left its carrier. */
    static void virtual(int rounds) throws Exception {
        Runnable body = () -> {
            fresh(rounds);
            resumed(rounds);
        };
        ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, body)).join();
    }

    static void fresh(int rounds) {
        for (int round = 0; round < rounds; round++) Cart.sink += Cart.mix(Cart.sink, 500_000);
    }

    static void resumed(int rounds) {
        for (int round = 0; round < rounds; round++) {
            Thread.yield();
            Cart.sink += Cart.mix(Cart.sink, 500_000);
        }
    }
}
