// The class of which Churn.java makes copies.
package com.shop;

public class Tenant0000 implements Runnable {
    long value;

    public void run() {
        for (int index = 0; index < 20_000; index++) value = value * 31 + (value >>> 7);
    }
}
