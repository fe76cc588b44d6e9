# `make -j` on twenty-three generated files. The slow one is neither the first, the last nor the longest.
source "$(dirname "$0")/../scenario.sh"

# write NAME FUNCTIONS
write() {
    for ((n = 0; n < $2; n++)); do
        echo "int $1$n(int *v, int x) { for (int i = 0; i < x; i++) v[i] = v[i] * $n + x % (i + 1); return v[$n]; }"
    done > "$1.c"
}

build() {
    rm -f ./*.o ./*.a
    "$TRACER" record -q -o "$out/trace" -- make -s -j4
}

make_healthy() {
    write parser 8
    build
}

make_slow_file() {
    write parser 1
    cat >> parser.c <<'END'
#define TEN(f, n) f(n##0) f(n##1) f(n##2) f(n##3) f(n##4) f(n##5) f(n##6) f(n##7) f(n##8) f(n##9)
#define RULE(n) int rule##n(int *v, int x) { for (int i = 0; i < x; i++) v[i] = v[i] * n + x % (i + 1); return v[n]; }
#define RULES(n) RULE(n##0) RULE(n##1) RULE(n##2) RULE(n##3) RULE(n##4) RULE(n##5) RULE(n##6) RULE(n##7)
END
    for n in {1..8}; do echo "TEN(RULES, $n)"; done >> parser.c
    build
}

for name in arena buffer config driver emitter lexer printer scope table types util; do
    write $name 8
    write test_$name 8
done
cat > Makefile <<'END'
CFLAGS = -O2
lib.a: $(patsubst %.c,%.o,$(sort $(wildcard *.c)))
	$(AR) rcS $@ $^
END
record_rows "$@"
