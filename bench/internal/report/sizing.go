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

// The tenants' guide gives each group of the measured size to two relays, which split it.
const (
	relaysOfGroup   = 2
	idleConnections = 2 // to a database, from one relay
)

// fleetSizing is empty until the fleet has been measured.
func fleetSizing(s *Sheet) string {
	outboxes, databases, drain := s.Value("", Outboxes), s.Value("", Databases), s.Value(Fleet, Drain)
	if outboxes == 0 || databases == 0 || drain == 0 {
		return ""
	}
	type plan struct{ tenants, rate, groups, relays, databases float64 }
	plans := []plan{{tenants: 10_000}, {tenants: 10_000, rate: 1e6}}
	for i := range plans {
		p := &plans[i]
		p.groups = math.Ceil(max(p.tenants/outboxes, p.rate/(drain*headroom)))
		p.relays, p.databases = relaysOfGroup*p.groups, math.Ceil(p.tenants*databases/outboxes)
	}
	ifBusy := func(p plan, busy, idle float64) float64 {
		if p.rate > 0 {
			return busy
		}
		return idle
	}
	connections := func(p plan) float64 { return relaysOfGroup * ifBusy(p, s.Value("", BusyConnections), idleConnections) }
	// A second relay adds its own heartbeats, and renews no more leases, so this is an upper bound.
	heartbeats := func(note string, unit float64) func(plan) float64 {
		return func(p plan) float64 { return relaysOfGroup * p.tenants / outboxes * s.Value("", note) / unit }
	}
	cores := func(column string) func(plan) float64 {
		return func(p plan) float64 { return math.Ceil(p.rate * s.Value(Fleet, column) / 1e6 / headroom) }
	}
	t := table{{"Needed for 10,000 tenants", "Worked out as", "Idle", "1,000,000/s"}}
	for _, line := range []struct {
		what, how string
		of        func(plan) float64
	}{
		{"Databases", "as many tenants in each as were measured", func(p plan) float64 { return p.databases }},
		{"Groups, each with its own list", "tenants ÷ the measured outboxes, or rate ÷ half the drain if that is more", func(p plan) float64 { return p.groups }},
		{"Relay processes", "two for each group", func(p plan) float64 { return p.relays }},
		{"Their memory, GiB, at most", "processes × peak memory", func(p plan) float64 { return p.relays * s.Value(Fleet, PeakMemory) / 1024 }},
		{"Their cores for messages that are read in bulk", "2 × rate × CPU in the drain", cores(RelayCPU)},
		{"The same, if each is read alone", "2 × rate × CPU at 500/s", cores(SteadyRelayCPU)},
		{"Connections to each database", "2 processes × those of one", connections},
		{"Connections to all databases", "that × databases", func(p plan) float64 { return connections(p) * p.databases }},
		{"Connections to each broker, at most", "processes × those in the drain", func(p plan) float64 { return p.relays * s.Value("", BusyKafka) }},
		{"Heartbeat commits a second, at most", "processes × those of an idle fleet", heartbeats(IdleCommits, 1)},
		{"Their WAL, MB/s, at most", "processes × that of an idle fleet", heartbeats(IdleWAL, 1000)},
		{"PostgreSQL cores for them, at most", "processes × those under an idle fleet", heartbeats(IdlePostgres, 100)},
		{"Transactional ids", "one for each outbox", func(p plan) float64 { return p.tenants }},
	} {
		t = append(t, []string{line.what, line.how, number(line.of(plans[0])), number(line.of(plans[1]))})
	}
	return t.markdown()
}
