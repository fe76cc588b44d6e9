// Prints what Go's own traceback says of its code. Each line has the distance of an address from
// main.main, and the frames there from the innermost. A last "..." stands for any callers.
package main

import (
	"os"
	"path"
	"reflect"
	"runtime"
	"sort"
	"strconv"
	"sync"
)

var base uintptr
var out []byte

func describe(frame runtime.Frame) string {
	return ";" + frame.Function + " " + path.Base(frame.File) + ":" + strconv.Itoa(frame.Line)
}

//go:noinline
func traceback() {
	var pcs [64]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs[:])])
	line := ""
	for frame, more := frames.Next(); more; frame, more = frames.Next() {
		if line == "" {
			line = strconv.Itoa(int(frame.PC - base))
		}
		line += describe(frame)
		// Only a function that was not inlined has a Func.
		if frame.Func != nil {
			out = append(out, line+"\n"...)
			line = ""
		}
	}
}

func inner()  { traceback() }
func middle() { inner() }
func outer()  { middle() }

func less(int, int) bool {
	outer()
	return false
}

func main() {
	base = reflect.ValueOf(main).Pointer()
	var once sync.Once
	once.Do(func() { sort.Slice([]int{1, 2}, less) })
	for pc := reflect.ValueOf(runtime.GC).Pointer(); pc < base; pc += 211 {
		if frame, _ := runtime.CallersFrames([]uintptr{pc + 1}).Next(); frame.Line > 0 {
			out = append(out, strconv.Itoa(int(frame.PC-base))+describe(frame)+";...\n"...)
		}
	}
	os.Stdout.Write(out)
}
