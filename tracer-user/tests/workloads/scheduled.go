// Takes goroutines on and off threads in every way that Go's scheduler has.
//
// It runs one command for each line of its input, and answers with a line of facts. The ids of
// goroutines come from their own tracebacks. scheduled_cgo.go and scheduled_iter.go add commands.
package main

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"runtime"
	"runtime/pprof"
	"runtime/trace"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

type facts map[string]int64

var commands = map[string]func(count int, said facts){
	"mutex": mutex, "channel": channel, "timers": timers, "poller": poller, "preempt": preempt,
	"syscall": blockInSyscall, "reuse": reuse, "park": park, "pauses": pauses, "move": move,
	"traced": traced, "profile": profile, "stress": stress,
}

// Other files add what the stress does between its rounds.
var strains []func(seed int) int

func goid() int64 {
	var text [64]byte
	id, _ := strconv.ParseInt(strings.Fields(string(text[:runtime.Stack(text[:], false)]))[1], 10, 64)
	return id
}

func now() int64 {
	var time syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, 1, uintptr(unsafe.Pointer(&time)), 0)
	return time.Nano()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

//go:noinline
func spin(length time.Duration) {
	for start := time.Now(); time.Since(start) < length; {
	}
}

// Waits until the runtime's own traceback shows that a goroutine waits.
func untilParked(id int64) {
	text := make([]byte, 1<<20)
	for {
		_, state, _ := strings.Cut(string(text[:runtime.Stack(text, true)]), fmt.Sprintf("goroutine %d [", id))
		if !strings.HasPrefix(state, "runn") && !strings.HasPrefix(state, "preempted") {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// Keeps the scheduler, and so the timers and the poller, busy on behalf of an innocent goroutine.
func decoy() (stop func()) {
	var stopped atomic.Bool
	done := make(chan bool)
	go func() {
		for !stopped.Load() {
			spin(200 * time.Microsecond)
			runtime.Gosched()
		}
		close(done)
	}()
	return func() { stopped.Store(true); <-done }
}

//go:noinline
func contend(lock *sync.Mutex, ids chan int64, group *sync.WaitGroup) {
	ids <- goid()
	lock.Lock()
	time.Sleep(20 * time.Millisecond)
	group.Done()
}

func mutex(_ int, said facts) {
	var lock sync.Mutex
	var group sync.WaitGroup
	ids := make(chan int64, 1)
	lock.Lock()
	group.Add(1)
	go contend(&lock, ids, &group)
	said["waiter"] = <-ids
	untilParked(said["waiter"])
	time.Sleep(20 * time.Millisecond)
	lock.Unlock()
	group.Wait()
}

func receive(first, second chan int, ids chan int64) {
	ids <- goid()
	<-first
	select {
	case <-first:
	case <-second:
	}
	ids <- 0
}

func channel(_ int, said facts) {
	first, second, ids := make(chan int), make(chan int), make(chan int64, 1)
	go receive(first, second, ids)
	said["waiter"] = <-ids
	for _, next := range []chan int{first, second} {
		untilParked(said["waiter"])
		next <- 1
	}
	<-ids
}

func timers(_ int, said facts) {
	defer decoy()()
	said["asleep"] = now()
	time.Sleep(30 * time.Millisecond)
	<-time.After(30 * time.Millisecond)
	ids := make(chan int64)
	time.AfterFunc(30*time.Millisecond, func() { ids <- goid() })
	said["called"] = <-ids
}

func poller(count int, said facts) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	check(err)
	defer near.Close()
	far, err := listener.Accept()
	check(err)
	defer far.Close()
	defer decoy()()
	ids := make(chan int64, 1)
	go func() {
		ids <- goid()
		for i := 0; i < count; i++ {
			_, err := far.Read(make([]byte, 1))
			check(err)
			ids <- 0
		}
		far.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
		far.Read(make([]byte, 1))
		ids <- 0
	}()
	said["reader"] = <-ids
	for i := 0; i < count; i++ {
		untilParked(said["reader"])
		near.Write([]byte{1})
		<-ids
	}
	<-ids
}

// The loop makes no call, so only a signal can preempt it.
func preempt(_ int, said facts) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var stopped atomic.Bool
	ids := make(chan int64, 1)
	go func() {
		ids <- goid()
		for !stopped.Load() {
		}
		ids <- 0
	}()
	said["spinner"] = <-ids
	for i := 0; i < 5; i++ {
		time.Sleep(time.Millisecond)
	}
	stopped.Store(true)
	<-ids
}

// Calls `block` while another goroutine wants the only processor.
func withoutProcessor(said facts, block func()) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer decoy()()
	said["entered"] = now()
	block()
	said["left"] = now()
}

func blockInSyscall(_ int, said facts) {
	withoutProcessor(said, func() {
		for left := syscall.NsecToTimespec(100e6); syscall.Nanosleep(&left, &left) != nil; {
		}
	})
}

// A goroutine that locks a thread keeps all others off it, so the caller must move.
func move(_ int, said facts) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	said["first"] = int64(syscall.Gettid())
	for said["second"] = said["first"]; said["second"] == said["first"]; {
		locked, release := make(chan int64), make(chan bool)
		defer close(release)
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked <- goid()
			<-release
		}()
		said["locked"] = <-locked
		said["second"] = int64(syscall.Gettid())
	}
}

// On one processor, each of these takes the `g` of the one before.
func reuse(count int, said facts) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for i := 0; i < count; i++ {
		ids := make(chan int64, 1)
		go func() { ids <- goid() }()
		said[fmt.Sprint("id", i)] = <-ids
	}
}

var never = make(chan int)

//go:noinline
func stuck(group *sync.WaitGroup) {
	group.Done()
	<-never
}

func park(count int, _ facts) {
	// Batches give a recorder that is not optimised the time to keep up.
	for ; count > 0; count -= 1000 {
		var group sync.WaitGroup
		for i := 0; i < count && i < 1000; i++ {
			group.Add(1)
			go stuck(&group)
		}
		group.Wait()
		time.Sleep(20 * time.Millisecond)
	}
}

func pauses(count int, said facts) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	var stopped atomic.Bool
	ids := make(chan int64)
	go func() {
		ids <- goid()
		for !stopped.Load() {
		}
		ids <- 0
	}()
	said["spinner"] = <-ids
	var stats runtime.MemStats
	for i := 0; i < count; i++ {
		time.Sleep(time.Millisecond)
		runtime.ReadMemStats(&stats)
	}
	said["collecting"] = now()
	for i := 0; i < count; i++ {
		time.Sleep(time.Millisecond)
		runtime.GC()
	}
	said["collected"] = now()
	stopped.Store(true)
	<-ids
}

// Go's tracer does not say when a timer was due, so a worker leaves sleeping to another goroutine.
func work(rounds int, lock *sync.Mutex, jobs chan int, ids chan int64) {
	for i := 0; i < rounds; i++ {
		<-jobs
		spin(time.Millisecond)
		lock.Lock()
		spin(500 * time.Microsecond)
		rested := make(chan bool)
		time.AfterFunc(time.Millisecond, func() { close(rested) })
		<-rested
		lock.Unlock()
		runtime.Gosched()
	}
	ids <- goid()
}

// Runs four workers under Go's own tracer, which writes `go.trace`.
func traced(rounds int, said facts) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	file, err := os.Create("go.trace")
	check(err)
	check(trace.Start(file))
	var lock sync.Mutex
	jobs, ids := make(chan int), make(chan int64, 4)
	for i := 0; i < 4; i++ {
		go work(rounds, &lock, jobs, ids)
	}
	for i := 0; i < 4*rounds; i++ {
		jobs <- i
	}
	for i := 0; i < 4; i++ {
		said[fmt.Sprint("id", i)] = <-ids
	}
	time.Sleep(10 * time.Millisecond)
	trace.Stop()
	check(file.Close())
}

// Writes `go.pprof`, in which the scheduler is hot, so that a build that it guides inlines there.
func profile(rounds int, _ facts) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	file, err := os.Create("go.pprof")
	check(err)
	check(pprof.StartCPUProfile(file))
	for done := make(chan bool); rounds > 0; rounds-- {
		go func() { done <- true }()
		<-done
		runtime.Gosched()
	}
	pprof.StopCPUProfile()
	check(file.Close())
}

//go:noinline
func grow(depth int, pause func()) int {
	var ballast [32]int
	ballast[depth%32] = depth
	if depth == 0 {
		pause()
		return 0
	}
	return grow(depth-1, pause) + ballast[depth%32]
}

// Answers with a sum that depends only on `rounds`, whatever the scheduler does.
func stress(rounds int, said facts) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	var lock sync.Mutex
	pauses := []func(){
		runtime.Gosched,
		runtime.GC,
		func() { time.Sleep(50 * time.Microsecond) },
		func() { lock.Lock(); runtime.Gosched(); lock.Unlock() },
		func() { runtime.Stack(make([]byte, 4096), true) },
		func() { defer func() { recover() }(); var none *int; *none = 1 },
	}
	for round := 0; round < rounds; round++ {
		sums := make(chan int)
		for i := range pauses {
			go func(seed int, pause func()) {
				sum := grow(100+seed%400, pause)
				for i := 0; i < 200000; i++ {
					sum = sum*31%1000003 + i
				}
				for _, strain := range strains {
					sum += strain(seed)
				}
				sums <- sum
			}(round*7+i, pauses[i])
		}
		for range pauses {
			said["sum"] += int64(<-sums)
		}
	}
}

func main() {
	fmt.Printf("pid=%d\n", os.Getpid())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		name, argument, _ := strings.Cut(lines.Text(), " ")
		count, _ := strconv.Atoi(argument)
		said, done := facts{"from": now()}, make(chan bool)
		// The main goroutine may be locked to its thread.
		go func() {
			said["self"] = goid()
			commands[name](count, said)
			close(done)
		}()
		<-done
		for name, value := range said {
			fmt.Printf("%s=%d ", name, value)
		}
		fmt.Printf("to=%d\n", now())
	}
}
