package inbox

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"sync"

	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/canon"
	"github.com/postroom/postroom/internal/wire/notes"
)

// A claim holds two hashes. The digest covers the bytes of key, type and payload, and every release writes the same
// one. The fingerprint covers the producer's source and what the payload means. inbox_difference compares two
// messages by both, and by the digest alone where a claim has no fingerprint.
//
// With a codec, the meaning is the decoded event. It is decoded once, just before the claim, and handed on to the
// handler. Its hash is keyed with the consumer's row of inbox_secret, so a reader of the claims cannot try values
// against it. If the codec fails or takes over a second, the claim is stored without it and completed in the commit
// that applies the message. A copy that cannot be compared yet is parked as undecided. When it falls due it is decoded
// and compared in place of its handler, and so becomes a duplicate or a conflict. Two versions are compared by a third
// hash, of the upgraded event, if they fill the same fields there.
//
// A claim holds its id as UTF-8 bytes. If the database's encoding lacks a character of an id or a type, text columns
// show #utf8: and those bytes, escaped. Handlers still get the id itself.

// fingerprint fills in the part of d's claim that tells a duplicate from a conflict, as far as that needs no codec.
func (d *delivery) fingerprint(hasHandlers bool) {
	digested := d.Payload
	if notes.Of(&d.Message).NoData && len(digested) == 0 {
		digested = nil // the same CloudEvent in binary mode has no value
	}
	d.claim.Digest = inboxstore.Digest(d.Key, d.Type, digested)

	content := inboxstore.Undecoded
	switch {
	case digested == nil:
		content = inboxstore.Tombstone
	case d.route == nil && hasHandlers: // the replica that has the handler knows how to read it
	case d.route == nil || !d.route.decoder.opaque():
		content = plainContent(&d.Message)
	}
	d.claim.Fingerprint = inboxstore.NewFingerprint(ownSource(&d.raw), d.route != nil && d.route.Topic == "").With(content)
	if digested != nil && d.route != nil && d.route.decoder != nil {
		d.setDecoding(&decoding{payload: d.Payload})
	}
}

// ownSource returns the CloudEvents source that the producer set, or nil if there is none or it is the relay's.
func ownSource(r *Record) []byte {
	for i, h := range slices.Backward(r.Headers) {
		if h.Name != wire.Source {
			continue
		}
		named := func(h Header, name string) bool { return h.Name == name }
		from, order := i-slices.Index(wire.RelayHeaders[:], wire.Source), wire.RelayHeaders[:]
		if string(h.Value) == wire.DefaultSource ||
			from >= 0 && from+len(order) <= len(r.Headers) && slices.EqualFunc(r.Headers[from:from+len(order)], order, named) {
			return nil
		}
		return h.Value
	}
	return nil
}

// plainContent compares JSON by its meaning, and anything else by its bytes.
func plainContent(m *Message) inboxstore.Content {
	return sumOf(m, func(b []byte) ([]byte, bool) {
		if !wire.IsJSON(m.ContentType) {
			return b, false
		}
		return canon.AppendJSON(b, m.Payload)
	}).Plain()
}

var sumBuffers = sync.Pool{New: func() any { return new([]byte) }}

// maxSumBuffer keeps one large payload from pinning its memory.
const maxSumBuffer = 64 << 10

// sumOf hashes what form appends, or the payload if it cannot. The id is in it, so that equal contents do not show as such.
func sumOf(m *Message, form func([]byte) ([]byte, bool)) inboxstore.Sum {
	buffer := sumBuffers.Get().(*[]byte)
	b := append(append(append(append((*buffer)[:0], m.ID...), 0), m.Type...), 0)
	b = append(binary.AppendUvarint(b, uint64(len(m.Key))), m.Key...)
	b, ok := form(b)
	if !ok {
		b = append(append(b, 0), m.Payload...)
	}
	sum := sha256.Sum256(b)
	if cap(b) <= maxSumBuffer {
		*buffer = b
		sumBuffers.Put(buffer)
	}
	return sum
}

// isCopyOf reports whether two messages with one id are certainly the same.
func (d *delivery) isCopyOf(other *delivery) bool {
	return d.claim.Digest == other.claim.Digest && d.claim.Fingerprint == other.claim.Fingerprint
}
