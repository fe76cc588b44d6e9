// The commands of scheduled.go that pass through C.
package main

/*
#include <pthread.h>
#include <time.h>

extern long calledBack(long);

static void nap(long nanoseconds) {
	struct timespec left = {0, nanoseconds};
	while (nanosleep(&left, &left)) {}
}

static long call_back(long value) { return calledBack(value); }

static void *on_own_thread(void *value) { return (void *)calledBack((long)value); }

static long call_back_from_thread(long value) {
	pthread_t thread;
	void *result = 0;
	pthread_create(&thread, 0, on_own_thread, (void *)value);
	pthread_join(thread, &result);
	return (long)result;
}
*/
import "C"

import "time"

func init() {
	commands["cgo"] = func(_ int, said facts) {
		withoutProcessor(said, func() { C.nap(100e6) })
	}
	commands["callback"] = func(_ int, said facts) {
		said["nested"] = int64(C.call_back(-1))
		said["foreign"] = int64(C.call_back_from_thread(-1))
	}
	strains = append(strains, func(seed int) int {
		C.nap(20000)
		return int(C.call_back(C.long(seed)) + C.call_back_from_thread(C.long(seed)))
	})
}

//export calledBack
func calledBack(value C.long) C.long {
	if value >= 0 {
		return C.long(grow(int(value%200), func() { time.Sleep(time.Microsecond) }))
	}
	time.Sleep(20 * time.Millisecond)
	return C.long(goid())
}
