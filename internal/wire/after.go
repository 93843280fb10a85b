package wire

import (
	"fmt"
	"strconv"
	"strings"
)

// AfterHeader is on a record whose key was in another partition before its topic grew. The relay writes it last.
const AfterHeader = "postroom_after"

// After says where a key's earlier records are. Its text is "TOPIC_ID;TIME;PARTITION:OFFSET,PARTITION:OFFSET".
type After struct {
	// TopicID is empty if the brokers have no such ids.
	TopicID string
	// Time is when the relay took up the topic's last growth, in Unix milliseconds.
	Time int64
	Ends []End
}

// An End is the offset before which a partition has the key's earlier records.
type End struct {
	Partition int
	Offset    int64
}

// MaxEnds keeps the header within the room that [DefaultMaxMessage] leaves.
const MaxEnds = 40

func (a After) String() string {
	b, sep := fmt.Appendf(nil, "%s;%d", a.TopicID, a.Time), ';'
	for _, e := range a.Ends {
		b, sep = fmt.Appendf(b, "%c%d:%d", sep, e.Partition, e.Offset), ','
	}
	return string(b)
}

// ParseAfter undoes [After.String]. It returns false for any text that no relay writes.
func ParseAfter(text string) (a After, ok bool) {
	parts := strings.SplitN(text, ";", 3)
	if len(parts) < 3 {
		return After{}, false
	}
	at, err := strconv.ParseInt(parts[1], 10, 64)
	a = After{TopicID: parts[0], Time: at}
	for end := range strings.SplitSeq(parts[2], ",") {
		left, right, _ := strings.Cut(end, ":")
		partition, partitionErr := strconv.ParseUint(left, 10, 31)
		offset, offsetErr := strconv.ParseUint(right, 10, 63)
		if err != nil || partitionErr != nil || offsetErr != nil || len(a.Ends) == MaxEnds {
			return After{}, false
		}
		a.Ends = append(a.Ends, End{int(partition), int64(offset)})
	}
	return a, true
}
