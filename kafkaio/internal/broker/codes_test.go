package broker

import (
	"slices"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kerr"
)

// The codes that Kafka 4.0 lists in each Response class, or that the Java client's handler for it names.
// Those of transactions and of KIP-848's groups are left out of the requests for offsets.
var documented = map[protocol.ApiKey][]kafka.Error{
	produce:     {2, 3, 6, 7, 10, 13, 17, 18, 19, 20, 21, 29, 31, 35, 43, 45, 46, 47, 48, 49, 53, 59, 87},
	fetch:       {-1, 1, 2, 3, 6, 9, 29, 56, 74, 75, 76, 78, 100, 103, 106},
	listOffsets: {-1, 3, 5, 6, 9, 29, 43, 56, 74, 75, 78},
	epochEnd:    {-1, 3, 6, 9, 29, 56, 74, 75},
	describe:    {3, 5, 9, 17, 29},
	find:        {15, 30, 53},
	initID:      {14, 15, 16, 31, 47, 53, 90, 120},
	join:        {14, 15, 16, 23, 24, 25, 26, 27, 30, 35, 79, 81, 82},
	syncGroup:   {15, 16, 22, 23, 25, 27, 30, 82},
	heartbeat:   {15, 16, 22, 25, 27, 30, 82},
	leave:       {14, 15, 16, 25, 30, 82},
	commit:      {3, 7, 12, 14, 15, 16, 22, 25, 27, 28, 29, 30, 69, 82},
	members:     {14, 15, 16, 30},
	newMembers:  {14, 15, 16, 24, 30, 42, 69},
	committed:   {3, 14, 15, 16, 29, 30, 88},
}

func TestCodesCoverEveryRequest(t *testing.T) {
	t.Parallel()
	for key, codes := range documented {
		for _, code := range codes {
			if !slices.Contains(Codes[code].Requests, key) {
				t.Errorf("the table lacks %s for %v", code.Title(), key)
			}
		}
	}
}

// franz-go's list has Kafka's own verdict on which codes can be retried.
func TestCodesAgreeWithKafkaOnWhatPasses(t *testing.T) {
	t.Parallel()
	for code, c := range Codes {
		theirs := kerr.TypedErrorForCode(int16(code))
		passes := c.Remedy == Retry || c.Remedy == Await || c.Remedy == FindLeader || c.Remedy == FindCoordinator
		if theirs.Code != int16(code) || theirs.Retriable && (!passes || c.Class == permanent || c.Class == person) {
			t.Errorf("%v can be retried, and the table has %+v", theirs, c)
		}
		if !theirs.Retriable && passes && c.Remedy != Retry && code != kafka.ConcurrentTransactions {
			t.Errorf("%v cannot be retried, and the table takes it for routine", theirs)
		}
	}
}
