// Moves between Go's stacks and C's. It answers each line of input, a shape and a number of
// milliseconds. With an argument, it goes through the shapes for ever.
package main

/*
#include <time.h>
#include <unistd.h>
// This moves Go's own thread-local variable away from its usual place.
static __thread volatile char local[200];
void backInGo(int);
static __attribute__((noinline)) void in_c(int millis) {
	// C is free to use the registers in which Go keeps its goroutine and its frame pointer.
#ifdef __x86_64__
	__asm__ volatile("mov $1, %%r14d; mov $1, %%ebp" ::: "r14", "rbp");
#endif
	if (millis < 0) usleep(-millis * 1000);
	for (clock_t end = clock() + millis * 1000; clock() < end;)
		for (int i = 0; i < 100000; i++) local[0]++;
}
static __attribute__((noinline)) void calls_go(int millis) {
	backInGo(millis);
	local[1]++;
}
*/
import "C"

import (
	"fmt"
	"os"
	"syscall"
	"time"
	"unsafe"
)

var sink int

func repeat(millis int, step func()) {
	for start := time.Now(); time.Since(start) < time.Duration(millis)*time.Millisecond; {
		step()
	}
}

//go:noinline
func callsC(millis int) { C.in_c(C.int(millis)) }

//go:noinline
func callsBack(millis int) { C.calls_go(C.int(millis)) }

//go:noinline
func inGo(millis int) {
	for i := 0; i < millis*400000; i++ {
		sink += i
	}
}

//export backInGo
func backInGo(millis C.int) {
	if millis < 0 {
		callsC(int(millis))
	}
	inGo(int(millis))
}

//go:noinline
func deep(depth int) int {
	var room [8]int
	room[depth%8] = depth
	if depth == 0 {
		return 0
	}
	return deep(depth-1) + room[depth%8]
}

//go:noinline
func readsClock(millis int) { repeat(millis, func() {}) }

//go:noinline
func shape(name string, millis int) {
	switch name {
	case "c":
		callsC(millis)
	case "callback":
		callsBack(millis)
	case "clock":
		readsClock(millis)
	case "grow":
		done := make(chan int)
		repeat(millis, func() {
			go func() { done <- deep(70) }()
			<-done
		})
	}
}

func now() int64 {
	var time syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, 1, uintptr(unsafe.Pointer(&time)), 0)
	return time.Nano()
}

func main() {
	fmt.Printf("pid=%d\n", os.Getpid())
	for len(os.Args) > 1 {
		for _, name := range []string{"c", "callback", "clock", "grow"} {
			shape(name, 1)
		}
	}
	var name string
	var millis int
	for {
		if count, _ := fmt.Scan(&name, &millis); count != 2 {
			return
		}
		from := now()
		shape(name, millis)
		fmt.Printf("from=%d to=%d\n", from, now())
	}
}
