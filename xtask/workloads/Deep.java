// Works for so many seconds under 25 frames, and prints the median time of a round.

import java.util.ArrayList;

public class Deep {
    static long sink, seconds;

    static void work() {
        for (int number = 0; number < 200000; number++) sink = (sink * 31 + number) % 1000003;
    }

    static void rounds() {
        var times = new ArrayList<Long>();
        for (long end = System.nanoTime() + seconds * 1_000_000_000L; System.nanoTime() < end; ) {
            long start = System.nanoTime();
            work();
            times.add(System.nanoTime() - start);
        }
        times.sort(null);
        System.out.println("{\"round\": " + times.get(times.size() / 2) + "}");
    }

    static void level(int left) {
        if (left == 0) rounds();
        else level(left - 1);
    }

    public static void main(String[] arguments) {
        seconds = Long.parseLong(arguments[0]);
        level(22);
    }
}
