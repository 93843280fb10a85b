package inbox

import (
	"github.com/postroom/postroom/internal/run/guard"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/transport"
)

const extractorName = "the extractor"

func guardExtractor(extract Extractor) Extractor {
	return func(m *Message) error { return guard.Call(extractorName, func() error { return extract(m) }) }
}

// readAll is read for the records of a fetch, whose extractions share one goroutine.
func (in *Inbox) readAll(records []transport.Record) []*delivery {
	msgs, errs := make([]Message, len(records)), make([]error, len(records))
	guard.Each(extractorName, len(records), func(i int) error {
		msgs[i].Record = Record(records[i])
		msgs[i].Topic = inboxstore.Name(records[i].Topic)
		return in.cfg.unguardedExtract(&msgs[i])
	}, func(i int, err error) { errs[i] = err })
	ds := make([]*delivery, len(records))
	for i, r := range records {
		ds[i] = in.read(Record(r), func(m *Message) error {
			*m = msgs[i]
			return errs[i]
		})
	}
	return ds
}
