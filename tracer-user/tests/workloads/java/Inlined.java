// Methods that the optimising compiler inlines. Their loops count in longs, so they poll under any collector.
package com.shop;

class Inlined {
    static long all(long count) {
        return light(medium(heavy(Cart.sink, 6 * count), 3 * count), count);
    }

    static long heavy(long value, long count) {
        for (; count != 0; count--) value = value * 31 + (value >>> 7);
        return value;
    }

    static long medium(long value, long count) {
        for (; count != 0; count--) value = value * 31 + (value >>> 7);
        return value;
    }

    static long light(long value, long count) {
        for (; count != 0; count--) value = value * 31 + (value >>> 7);
        return value;
    }

    static long straight(long count) {
        long value = Cart.sink;
        for (; count != 0; count--) value = neverInlinedRoots(value);
        return value;
    }

    /** All its time is its own, but the only record in its code is of the call in `cheap`. */
    static long neverInlinedRoots(long value) {
        double real = value;
        real = Math.sqrt(Math.sqrt(Math.sqrt(Math.sqrt(Math.abs(real) + 1) + 2) + 3) + 4);
        real = Math.sqrt(Math.sqrt(Math.sqrt(Math.sqrt(real + 5) + 6) + 7) + 8);
        real = Math.sqrt(Math.sqrt(Math.sqrt(Math.sqrt(real + 9) + 10) + 11) + 12);
        return cheap(Double.doubleToRawLongBits(real));
    }

    static long cheap(long value) {
        return neverInlined(value);
    }

    static long neverInlined(long value) {
        return value + 1;
    }
}
