package main

import (
	"fmt"
	"os"
	"reflect"
	"runtime"
	"sort"
	"strings"
)

type Counter struct{ total int }

//go:noinline
func (c *Counter) Add(n int) int { c.total += n; return c.total }

//go:noinline
func Larger[T int | float64](a, b T) T {
	if a > b {
		return a
	}
	return b
}

//go:noinline
func recursive(n int) int {
	if n < 2 {
		return n
	}
	return recursive(n-1) + recursive(n-2)
}

//go:noinline
func recovers(n int) (result int) {
	for i := 0; i < n; i++ {
		defer func() { recover(); result = 7 }()
	}
	panic("through")
}

//go:noinline
func huge(n int) int {
	var frame [1 << 16]byte
	frame[n] = 1
	return recursive(int(frame[n/2]))
}

//go:noinline
func cold() {}

func inlined(n int) int { return n + 1 }

func main() {
	cold()
	n, c := inlined(len(os.Args)), &Counter{}
	words := strings.Fields(runtime.Version())
	sort.Strings(words)
	fmt.Println(c.Add(n), Larger(n, 2), Larger(float64(n), 2), recursive(n), recovers(n), huge(n), reflect.TypeOf(words))
}
