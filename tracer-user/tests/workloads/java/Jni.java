// Calls the C of `bridge.c`, which calls back.
package com.shop;

class Jni {
    static {
        System.load(System.getProperty("bridge"));
    }

    static native void down(int spins);

    static void run(long until) {
        while (Cart.cpu() < until) down(20_000);
    }

    static void up() {
        Cart.sink += Cart.mix(Cart.sink, 20_000);
    }
}
