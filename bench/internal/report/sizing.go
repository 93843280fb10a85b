package report

import (
	"math"
	"slices"
)

// The sizing guide's assumptions, which the page states too.
const (
	headroom        = 0.5  // of a measured rate that a plan may use
	partitionBytes  = 10e6 // a second, for one partition
	kafkaCopies     = 3
	kafkaRetention  = 24 * 3600 // seconds
	outage          = 3600
	inboxRetention  = 14 * 24 * 3600
	bytesInGigabyte = 1e9
	bytesInTerabyte = 1e12
)

// sizing is empty until all that it needs has been measured.
func sizing(results []Result) string {
	drain, inbox := sheetOf(results, "drain"), sheetOf(results, "inbox")
	var (
		relayed               = drain.Value(Postroom, Rate)
		commits               = sheetOf(results, "enqueue").Value(RelayRunning, GoCommits)
		single, shared, batch = inbox.Value(DefaultForm, Rate), inbox.Value(SharedForm, Rate), inbox.Value(BatchForm, Rate)
		row, wal, record      = drain.Value("", TableBytes), drain.Value("", WALBytes), drain.Value("", RecordBytes)
		id                    = sheetOf(results, "stored").Value("", IDBytes("time-ordered"))
	)
	if slices.Contains([]float64{relayed, commits, single, shared, batch, row, wal, record, id}, 0) {
		return ""
	}
	needed := func(each float64) func(float64) float64 {
		return func(rate float64) float64 { return math.Ceil(rate / (each * headroom)) }
	}
	times := func(factor float64) func(float64) float64 { return func(rate float64) float64 { return rate * factor } }
	t := table{{"Needed", "Worked out as", "100,000/s", "1,000,000/s"}}
	for _, line := range []struct {
		what, how string
		of        func(rate float64) float64
	}{
		{"Producing databases, if the relay is the limit", "rate ÷ half the drain", needed(relayed)},
		{"Relay processes for those", "an active one and a standby each", func(rate float64) float64 { return 2 * needed(relayed)(rate) }},
		{"Producing machines, at one message a transaction", "rate ÷ half the commits from Go", needed(commits)},
		{"WAL of all producers, MB/s", "rate × WAL bytes", times(wal / 1e6)},
		{"Outbox disk for an hour without Kafka, GB", "rate × table bytes × 3,600", times(row * outage / bytesInGigabyte)},
		{"Kafka traffic in, MB/s", "rate × record bytes", times(record / 1e6)},
		{"Partitions, at least", "traffic ÷ 10 MB/s, and one for each replica with shared commits", func(rate float64) float64 {
			return max(math.Ceil(rate*record/partitionBytes), needed(shared)(rate))
		}},
		{"Kafka disk for a day, TB", "traffic × 86,400 × 3 copies", times(record * kafkaRetention * kafkaCopies / bytesInTerabyte)},
		{"Consumer replicas, default form", "rate ÷ half its rate", needed(single)},
		{"Consumer replicas, shared commit", "rate ÷ half its rate", needed(shared)},
		{"Consumer replicas, batch handler", "rate ÷ half its rate", needed(batch)},
		{"Inbox disk for 14 days of ids, TB", "rate × id bytes × 1,209,600", times(id * inboxRetention / bytesInTerabyte)},
		{"Inbox disk for one day of ids, TB", "rate × id bytes × 86,400", times(id * 24 * 3600 / bytesInTerabyte)},
	} {
		t = append(t, []string{line.what, line.how, number(line.of(1e5)), number(line.of(1e6))})
	}
	return t.markdown()
}
