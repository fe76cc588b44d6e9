// Goroutines that outgrow their stacks, change threads and panic. Each line of input is a command
// and a number.
package main

import (
	"bufio"
	"bytes"
	"compress/flate"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"sort"
	"sync"
	"syscall"
)

//go:noinline
func grow(n int, seed int) int {
	var room [64]int
	room[n%64] = seed
	if n == 0 {
		return 0
	}
	return grow(n-1, seed) + 1 + room[(n+1)%64]
}

// This call returns on another thread than it came in on, which a goroutine of its own keeps meanwhile.
//
//go:noinline
func move(done chan bool) int {
	for before := syscall.Gettid(); syscall.Gettid() == before; {
		locked := make(chan bool)
		go func() {
			runtime.LockOSThread()
			locked <- true
			<-done
			runtime.UnlockOSThread()
		}()
		<-locked
	}
	return syscall.Gettid()
}

//go:noinline
func fail(n int) int {
	if n == 0 {
		panic("as planned")
	}
	return fail(n-1) + 1
}

//go:noinline
func rescue(n int) (result int) {
	defer func() {
		recover()
		result = 5
	}()
	return fail(n)
}

// This call never returns: it is parked for good, or left by a panic.
//
//go:noinline
func hang(panics int, entered chan bool) {
	close(entered)
	if panics != 0 {
		panic("as planned")
	}
	select {}
}

func number() (id int) {
	text := make([]byte, 64)
	fmt.Sscanf(string(text[:runtime.Stack(text, false)]), "goroutine %d", &id)
	return
}

// Goes through much of the standard library and the runtime.
func digest(rounds int) int {
	hash, digits := sha256.New(), regexp.MustCompile("[0-9]+")
	packer, _ := flate.NewWriter(hash, 1)
	for round := 0; round < rounds; round++ {
		words := make(chan string)
		for i := 0; i < 4; i++ {
			go func(i int) { words <- fmt.Sprint(grow(40, i), rescue(2), round*i) }(i)
		}
		sorted := []string{<-words, <-words, <-words, <-words}
		sort.Strings(sorted)
		text, _ := json.Marshal(map[string][]string{"words": sorted})
		packer.Write(bytes.Join(digits.FindAll(text, -1), []byte("+")))
	}
	runtime.GC()
	packer.Close()
	return int(binary.BigEndian.Uint32(hash.Sum(nil)))
}

func run_command(command string, n int) (result int) {
	var group sync.WaitGroup
	group.Add(1)
	// A new goroutine has a small stack.
	go func() {
		defer group.Done()
		switch command {
		case "grow":
			grow(n, -1)
			result = number()
		case "move":
			done := make(chan bool)
			result = move(done)
			close(done)
		case "panic":
			result = rescue(n)
		case "hang":
			entered := make(chan bool)
			go func() {
				defer func() {
					recover()
					select {}
				}()
				hang(n, entered)
			}()
			<-entered
		case "digest":
			result = digest(n)
		}
	}()
	group.Wait()
	return
}

func main() {
	fmt.Printf("pid=%d\n", os.Getpid())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		command, n := "", 0
		fmt.Sscan(lines.Text(), &command, &n)
		fmt.Printf("result=%d\n", run_command(command, n))
	}
}
