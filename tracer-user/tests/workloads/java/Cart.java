// A Java puppet: it runs one command for each line of its input, and answers with `name=integer` pairs.
// It is written for Java 8, so that every JVM can run the same classes.
package com.shop;

import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import javax.tools.ToolProvider;

public class Cart {
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static volatile long sink;
    static int rounds = 100_000;

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready=1");
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            long from = System.nanoTime();
            String facts = run(words[0], Integer.parseInt(words[1]));
            System.out.println("from=" + from + " to=" + System.nanoTime() + " " + facts);
        }
        System.exit(0);
    }

    static long cpu() {
        return THREADS.getCurrentThreadCpuTime();
    }

    /** Most commands take the milliseconds of CPU time for which to run. */
    static String run(String command, int amount) throws Exception {
        long until = cpu() + amount * 1_000_000L;
        switch (command) {
            case "split": return split(until);
            case "warm": for (int time = 0; time < 20_000; time++) sink += Inlined.all(20) + Inlined.straight(5); return "";
            case "javac": for (int time = 0; time < amount; time++) compile(); return "";
            case "inlined": while (cpu() < until) sink += Inlined.all(rounds); return "";
            case "straight": while (cpu() < until) sink += Inlined.straight(rounds); return "";
            case "calls": while (cpu() < until) sink += Calls.mixed(); return "";
            case "jni": Jni.run(until); return "";
            case "deep": descend(amount, cpu() + 100_000_000); return "";
            case "churn": return Churn.run(amount);
            case "block": Waits.block(); return "";
            case "collect": Waits.collect(amount); return "";
            case "virtual": Waits.virtual(amount); return "";
            default: throw new IllegalArgumentException(command);
        }
    }

    static void compile() {
        List<String> arguments = new ArrayList<>(Arrays.asList("-encoding", "UTF-8", "-d", "."));
        for (File file : new File(System.getProperty("sources")).listFiles()) {
            if (file.getName().endsWith(".java")) arguments.add(file.getPath());
        }
        int status = ToolProvider.getSystemJavaCompiler().run(null, null, null, arguments.toArray(new String[0]));
        if (status != 0) throw new IllegalStateException();
    }

    static String split(long until) {
        long total = 0, tax = 0, shipping = 0;
        for (long start; (start = cpu()) < until; ) {
            total(start + 12_000_000);
            long second = cpu();
            tax(second + 6_000_000);
            long third = cpu();
            shipping(third + 2_000_000);
            total += second - start;
            tax += third - second;
            shipping += cpu() - third;
        }
        return "total=" + total + " tax=" + tax + " shipping=" + shipping;
    }

    static void total(long until) {
        spin(until);
    }

    static void tax(long until) {
        spin(until);
    }

    static void shipping(long until) {
        spin(until);
    }

    static void spin(long until) {
        while (cpu() < until) sink += mix(sink, 50_000);
    }

    static long mix(long value, int count) {
        for (int index = 0; index < count; index++) value = value * 31 + (value >>> 7) + index;
        return value;
    }

    static void descend(int depth, long until) {
        if (depth == 0) größe𝒳(until);
        else descend(depth - 1, until);
    }

    static void größe𝒳(long until) {
        spin(until);
    }
}
