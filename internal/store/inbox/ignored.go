package inboxstore

import (
	"encoding/json"
	"slices"
)

// A Tally counts ignored messages of one type, which lie among a partition's offsets [From, To).
type Tally struct {
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	Type      string `json:"type"`
	From      int64  `json:"from"`
	To        int64  `json:"to"`
	Count     int64  `json:"count"`
}

// Past MaxIgnoredTypes of a topic, further types are counted as OtherTypes.
const (
	MaxIgnoredTypes = 100
	OtherTypes      = "*"
)

const (
	countIgnoredSQL = `SELECT postroom.inbox_ignore($1, $2, $3::text::jsonb)`
	countSkippedSQL = `SELECT postroom.inbox_ignore(consumer, owner, jsonb_build_array(jsonb_build_object('topic', topic, 'partition', partition,
	'type', encode(convert_to(type, 'UTF8'), 'hex'), 'from', record_offset, 'to', record_offset + 1, 'count', 1, 'once', true)))
FROM postroom.parked WHERE id = $1`
)

func (r *Replica) countIgnored(s step, tallies ...Tally) error {
	if len(tallies) == 0 {
		return nil
	}
	tallies = slices.Clone(tallies)
	for i := range tallies {
		tallies[i].Type = hexText(tallies[i].Type)
	}
	encoded, err := json.Marshal(tallies)
	if err == nil {
		_, err = s.exec(countIgnoredSQL, r.cfg.Consumer, r.cfg.Owner, string(encoded))
	}
	return err
}

const (
	forgetOffsetsSQL = `UPDATE postroom.inbox_ignored SET offsets = offsets - $3::integer::text WHERE (consumer, topic) = ($1, $2)`
	forgetIgnoredSQL = `DELETE FROM postroom.inbox_ignored WHERE (consumer, topic) = ($1, $2) AND offsets = '{}'`
)

func (r *Replica) forgetIgnored(s step, topic string, partition int) error {
	_, err := s.exec(forgetOffsetsSQL, r.cfg.Consumer, topic, partition)
	if err == nil {
		_, err = s.exec(forgetIgnoredSQL, r.cfg.Consumer, topic)
	}
	return err
}
