package admin

import "time"

// A Verdict is the answer of a verification.
type Verdict string

// The verdicts.
const (
	// Accounted means that everything was checked, and nothing is lost or missing. Some messages may be on their way.
	Accounted Verdict = "accounted"
	// Incomplete means that nothing was found lost or missing, but something could not be checked.
	Incomplete Verdict = "incomplete"
	// Unaccounted means that Kafka has lost a record, that a consumer is missing a message, or that not exactly one shard took one.
	Unaccounted Verdict = "unaccounted"
)

// A Verification accounts for the messages that were published to a topic in [From, To). Its lists stop at 1,000 items.
type Verification struct {
	Topic   string    `json:"topic"`
	From    time.Time `json:"from"`
	To      time.Time `json:"to"`
	Verdict Verdict   `json:"verdict"`
	// Summary says the verdict in a sentence or two.
	Summary   string            `json:"summary"`
	Outbox    OutboxAccount     `json:"outbox"`
	Kafka     KafkaAccount      `json:"kafka"`
	Consumers []ConsumerAccount `json:"consumers"`
	Shards    []ShardsAccount   `json:"shards"`
	// Unchecked says what could not be checked, and why.
	Unchecked []Finding `json:"unchecked"`
}

// An OutboxAccount counts the messages that were enqueued before the stretch of time ended, and have not been published.
type OutboxAccount struct {
	// Databases are those that publish to the topic.
	Databases []string `json:"databases"`
	// Waiting are in the outbox or held, and Discarded were enqueued within it and discarded by a person.
	Waiting   int64 `json:"waiting"`
	Discarded int64 `json:"discarded"`
}

// A KafkaAccount compares what Kafka acknowledged to the relays with what it holds.
type KafkaAccount struct {
	// Acknowledged is the sum of the next six.
	Acknowledged int64 `json:"acknowledged"`
	// Present records are at their offsets. In place of a Lost one, the partition has another record or has ended.
	Present int64 `json:"present"`
	Lost    int64 `json:"lost"`
	// These were removed by retention, by compaction, or with an earlier topic of the same name.
	Expired   int64 `json:"expired"`
	Compacted int64 `json:"compacted"`
	Replaced  int64 `json:"replaced"`
	// Unread records could not be looked for.
	Unread int64 `json:"unread"`

	// Records counts all that Kafka holds of the stretch of time, and Duplicates those that repeat an earlier one.
	Records    int64 `json:"records"`
	Duplicates int64 `json:"duplicates"`
	// Foreign messages are other producers'. Unrecorded ones are a relay's, and no database has their acknowledgements.
	Foreign    int64 `json:"foreign"`
	Unrecorded int64 `json:"unrecorded"`

	LostRanges []OffsetRange `json:"lost_ranges"`
	// LostMessages have their ids only if the relay kept the sent log.
	LostMessages []PlacedMessage `json:"lost_messages"`
}

// An OffsetRange includes its start and not its end.
type OffsetRange struct {
	Partition int   `json:"partition"`
	From      int64 `json:"from"`
	To        int64 `json:"to"`
}

// A PlacedMessage is a message, and where it is or was in the topic. Its ID is empty if that is not known.
type PlacedMessage struct {
	ID        string `json:"id"`
	Partition int    `json:"partition"`
	Offset    int64  `json:"offset"`
}

// A ConsumerAccount says what a consumer did with each message that Kafka holds or has let expire. Copies count once.
type ConsumerAccount struct {
	Database  string `json:"database"`
	Name      string `json:"name"`
	Applied   int64  `json:"applied"`
	Parked    int64  `json:"parked"`
	Discarded int64  `json:"discarded"`
	Ignored   int64  `json:"ignored"`
	// Shard is empty unless it is one, and OtherShards are the messages that it left to the others.
	Shard       string `json:"shard"`
	OtherShards int64  `json:"other_shards"`
	// BeforeStart are before where its settings started it, and Pending it has yet to reach.
	BeforeStart int64 `json:"before_start"`
	Pending     int64 `json:"pending"`
	// Missing are those that it has gone past without a trace, or that expired before it read them.
	Missing int64 `json:"missing"`
	// Purged are older than the claims that it keeps. Unknown are the rest that could not be checked.
	Purged  int64 `json:"purged"`
	Unknown int64 `json:"unknown"`

	MissingMessages []PlacedMessage `json:"missing_messages"`
	// Replays would apply all the missing messages that Kafka still has.
	Replays []Mend `json:"replays"`
}

// A ShardsAccount compares the shards of one consumer.
type ShardsAccount struct {
	Consumer string `json:"consumer"`
	// Checked names the shards in the databases that answered, and Absent the rest.
	Checked []string `json:"checked"`
	Absent  []string `json:"absent"`
	// Untaken messages were passed over by every shard, which shows only if none is absent. Repeated ones were applied by several.
	Untaken          int64           `json:"untaken"`
	Repeated         int64           `json:"repeated"`
	UntakenMessages  []PlacedMessage `json:"untaken_messages"`
	RepeatedMessages []PlacedMessage `json:"repeated_messages"`
}

// A Mend is a replay that would apply missing messages, and the command that starts it.
type Mend struct {
	OffsetRange
	Command string `json:"command"`
}
