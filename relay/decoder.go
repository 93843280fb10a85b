package relay

import (
	"unsafe"

	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/relay/internal/plan"
)

// A decoder turns the store's pages into the planner's, with no allocation for a row.
type decoder struct {
	topics map[string]string
}

const rowSize = int(unsafe.Sizeof(plan.Row{}))

// maxInterned bounds the topic names that a decoder keeps. At it, it starts again.
const maxInterned = 4096

func (d *decoder) page(raw relaystore.Page, spare []plan.Row) (*plan.Page, error) {
	p := &plan.Page{Data: raw.Data, End: raw.End}
	if len(raw.Data) == 0 {
		return p, nil
	}
	n := raw.Count()
	clear(spare[min(n, len(spare)):]) // or they would pin another page's data
	p.Rows = relaystore.Emptied(spare, n)
	topic := ""
	err := raw.Records(func(rec *relaystore.Record) {
		if topic != string(rec.Topic) {
			topic = d.intern(rec.Topic)
		}
		p.Rows = append(p.Rows, plan.Row{Seq: rec.Seq, Message: transport.Message{
			Topic: topic, Key: rec.Key, Payload: rec.Payload, ID: rec.ID, Type: rec.Type, Headers: rec.Headers, Time: rec.Time,
		}})
	})
	if err != nil {
		return nil, err
	}
	p.Bytes = cap(raw.Data) + cap(p.Rows)*rowSize
	return p, nil
}

func (d *decoder) intern(name []byte) string {
	topic, ok := d.topics[string(name)]
	if !ok {
		if d.topics == nil || len(d.topics) >= maxInterned {
			d.topics = map[string]string{}
		}
		topic = string(name)
		d.topics[topic] = topic
	}
	return topic
}
