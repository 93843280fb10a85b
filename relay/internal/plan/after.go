package plan

import (
	"encoding/binary"
	"slices"

	"github.com/postroom/postroom/internal/wire"
)

const (
	// maxUnseenCounts bounds the partition counts that are tried for a growth which no relay of this outbox saw happen.
	maxUnseenCounts = 64
	// maxAfterHeaders bounds the texts that a topic keeps for use again. At it, it starts again.
	maxAfterHeaders = 4096
)

// after returns the [wire.AfterHeader] of a key that is now in this partition, or "" if it has not moved.
func (t *topic) after(key []byte, partition int) string {
	var (
		endsRoom [wire.MaxEnds]wire.End
		idRoom   [64]byte
	)
	ends, id, growths := endsRoom[:0], idRoom[:0], t.layout.Growths
	for i := len(growths) - 1; i >= 0; i-- { // the newest has the highest ends
		g := &growths[i]
		for count := g.From; ; count++ {
			old := t.route.Partition(key, count)
			if old != partition && old < len(g.Ends) && g.Ends[old] > 0 &&
				!slices.ContainsFunc(ends, func(e wire.End) bool { return e.Partition == old }) {
				ends = append(ends, wire.End{Partition: old, Offset: g.Ends[old]})
				id = append(binary.AppendUvarint(id, uint64(old)), byte(i))
			}
			// Room is kept for the counts that are known to have been used.
			if !g.Unseen || count+1 >= min(g.To, g.From+maxUnseenCounts) || len(ends) >= wire.MaxEnds-maxGrowths {
				break
			}
		}
	}
	if len(ends) == 0 {
		return ""
	}
	text, ok := t.afterHeaders[string(id)]
	if !ok {
		if t.afterHeaders == nil || len(t.afterHeaders) >= maxAfterHeaders {
			t.afterHeaders = map[string]string{}
		}
		text = wire.After{TopicID: t.layout.TopicID, Time: growths[len(growths)-1].Time, Ends: slices.Clone(ends)}.String()
		t.afterHeaders[string(id)] = text
	}
	return text
}
