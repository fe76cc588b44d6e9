// Methods so short that most samples land in prologues, epilogues, adapters and stubs.
package com.shop;

import java.util.function.LongUnaryOperator;

class Calls {
    interface Price { long of(long value); }
    static class Net implements Price { public long of(long value) { return neverInlined(value); } }
    static class Gross implements Price { public long of(long value) { return neverCompiled(value); } }
    static class Free implements Price { public long of(long value) { return value; } }

    static final Price[] PRICES = { new Net(), new Gross(), new Free(), value -> value + 1 };
    static final LongUnaryOperator DISCOUNT = value -> neverInlinedWide(value, 1, 2, 3, 4, 5, 6, 7, 8);
    static final byte[] FROM = new byte[256];
    static final byte[] TO = new byte[256];
    static volatile Object kept;

    static long mixed() {
        long value = 0;
        for (int index = 0; index < 2000; index++) {
            value += PRICES[index & 3].of(value);
            value += DISCOUNT.applyAsLong(value);
            if ((index & 7) == 0) System.arraycopy(FROM, 0, TO, 0, index & 255);
            if ((index & 15) == 0) kept = new long[index & 63];
            if ((index & 31) == 0) value += System.nanoTime();
        }
        try {
            neverInlinedThrow();
        } catch (IllegalStateException expected) {
            value++;
        }
        return value;
    }

    static long neverInlined(long value) {
        return value ^ 5;
    }

    static long neverInlinedWide(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
        return (a & 3) == 0 ? neverCompiledWide(a, b, c, d, e, f, g, h, i) : a + i;
    }

    static long neverCompiled(long value) {
        return neverInlined(value) + neverCompiledLeaf();
    }

    static long neverCompiledLeaf() {
        return 1;
    }

    static long neverCompiledWide(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
        long first = a + b, second = c + d, third = e + f;
        return neverInlinedLast(first, second, third, g, h, i, 1, 2, 3);
    }

    static long neverInlinedLast(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
        return a + b + c + d + e + f + g + h + i;
    }

    static void neverInlinedThrow() {
        throw new IllegalStateException();
    }
}
