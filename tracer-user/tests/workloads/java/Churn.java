// Loads, runs and unloads classes that differ only in name, so each gets the addresses of the last.
package com.shop;

import java.io.DataInputStream;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;

class Churn extends ClassLoader {
    static String run(int count) throws Exception {
        InputStream file = Churn.class.getResourceAsStream("Tenant0000.class");
        byte[] bytes = new byte[file.available()];
        new DataInputStream(file).readFully(bytes);
        String template = new String(bytes, StandardCharsets.ISO_8859_1);
        StringBuilder facts = new StringBuilder();
        for (int number = 1001; number <= 1000 + count; number++) {
            facts.append(" begin").append(number).append('=').append(System.nanoTime());
            String copy = template.replace("Tenant0000", "Tenant" + number);
            // Most live for less than the recorder takes to read them.
            once(copy.getBytes(StandardCharsets.ISO_8859_1), number % 5 == 0 ? 120 : 10);
            facts.append(" end").append(number).append('=').append(System.nanoTime());
            if (number < 1000 + count) System.gc();
        }
        return facts.toString();
    }

    static void once(byte[] bytes, long milliseconds) throws Exception {
        Runnable tenant = (Runnable) new Churn().defineClass(null, bytes, 0, bytes.length).newInstance();
        for (long until = Cart.cpu() + milliseconds * 1_000_000; Cart.cpu() < until; ) {
            tenant.run();
        }
    }
}
