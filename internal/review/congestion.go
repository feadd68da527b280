package review

import "runtime/metrics"

// longWaits counts the times, since the process began, that a goroutine was
// ready to run and waited 100 ms or more for the CPU. The runtime samples one
// wait in eight.
func longWaits() uint64 {
	sample := []metrics.Sample{{Name: "/sched/latencies:seconds"}}
	metrics.Read(sample)
	histogram := sample[0].Value.Float64Histogram()
	var waits uint64
	for i, count := range histogram.Counts {
		if histogram.Buckets[i] >= 0.1 {
			waits += count
		}
	}
	return waits
}

// congestedSince reports whether so many goroutines have queued for the CPU,
// since longWaits returned before, that a timeout may be the gate's own doing.
// It takes a flood: a pause of the whole process delays only the few that were ready.
func congestedSince(before uint64) bool {
	const samples = 16
	return longWaits()-before >= samples
}
