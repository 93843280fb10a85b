package inbox

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/run/guard"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/canon"
)

// identify fills in the part of d's claim that tells a duplicate from a conflict, as far as that needs no codec.
func (in *Inbox) identify(d *delivery) {
	digested := d.Payload
	if d.noData && len(digested) == 0 {
		digested = nil // the same CloudEvent in binary mode has no value
	}
	d.claim.Digest = inboxstore.Digest(d.Key, d.Type, digested)

	content := inboxstore.Undecoded
	switch {
	case digested == nil:
		content = inboxstore.Tombstone
	case d.route == nil && len(in.routes) > 0: // the replica that has the handler knows how to read it
	case d.route == nil || !d.route.decoder.opaque():
		content = d.plainContent()
	}
	d.claim.Fingerprint = inboxstore.NewFingerprint(d.raw.ownSource(), d.route != nil && d.route.Topic == "").With(content)
	if digested != nil && d.route != nil && d.route.decoder != nil {
		d.decoding = new(decoding)
	}
}

// ownSource returns the CloudEvents source that the producer set, or nil if there is none or it is the relay's.
func (r *Record) ownSource() []byte {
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
func (m *Message) plainContent() inboxstore.Content {
	return m.sum(func(b []byte) ([]byte, bool) {
		if !wire.IsJSON(m.ContentType) {
			return b, false
		}
		if m.Partition == -1 { // from Deliver
			return canon.AppendJSON(b, wire.WithoutMembers(m.Payload, m.Header(wire.Varies)))
		}
		return canon.AppendJSON(b, m.Payload)
	}).Plain()
}

var sumBuffers = sync.Pool{New: func() any { return new([]byte) }}

// maxSumBuffer keeps one large payload from pinning its memory.
const maxSumBuffer = 64 << 10

// sum hashes what form appends, or the payload if it cannot. The id is in it, so that equal contents do not show as such.
func (m *Message) sum(form func([]byte) ([]byte, bool)) inboxstore.Sum {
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

func (m *Message) sumOf(event any) inboxstore.Sum {
	return m.sum(func(b []byte) ([]byte, bool) { return canon.AppendValue(b, event) })
}

// A decoder belongs to a typed route whose messages can be compared only once they are decoded.
type decoder struct {
	// codec is whether payloads are in the hands of a codec of the user's.
	codec bool
	// decode returns a pointer to the event, and leaves its sums in m.decoding.
	decode func(ctx context.Context, m Message) (any, error)
}

func (d *decoder) opaque() bool { return d != nil && d.codec }

// A decoding passes what was decoded between the inbox and a typed handler, either of which may do it.
// Its fields are atomic, since a codec that was left behind may still finish.
type decoding struct {
	// started is set once the inbox has had its one try.
	started atomic.Bool
	// early is the result of that try, until a run of the handler takes it.
	early atomic.Pointer[decoded]
	// sent is the sum of the event as the codec gave it, and upgraded that of its newest version.
	sent     atomic.Pointer[inboxstore.Sum]
	upgraded atomic.Pointer[upgradedSum]
}

type decoded struct {
	event any
	err   error
}

type upgradedSum struct {
	version int
	sum     inboxstore.Sum
}

// decodePatience is how long claiming and parking wait for codecs. Their handlers decode what is left.
const decodePatience = time.Second

// decodeEarly decodes ds ahead of their handlers, so that their claims can hold their contents.
// A message that a process died of is left to its handler, whose crashes are counted.
func decodeEarly(ctx context.Context, ds []*delivery) {
	var (
		msgs     []Message
		decoders []*decoder
	)
	for _, d := range ds {
		if d.decoding != nil && !d.suspect && !d.decoding.started.Swap(true) {
			msgs, decoders = append(msgs, d.Message), append(decoders, d.route.decoder)
		}
	}
	if len(msgs) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, decodePatience)
	defer cancel()
	done := guard.Go("the codec", func() error {
		for i, m := range msgs {
			event, err := decoders[i].decode(ctx, m)
			if late := ctx.Err(); late != nil {
				return late
			}
			m.decoding.early.Store(&decoded{event, err})
		}
		return nil
	})
	select {
	case <-done: // after a panic the handler decodes again, and fails in the usual way
	case <-ctx.Done():
	}
}

// hasSums reports whether anything of d has been decoded.
func (d *delivery) hasSums() bool {
	return d.decoding != nil && (d.decoding.sent.Load() != nil || d.decoding.upgraded.Load() != nil)
}

// complete returns c with what has been decoded.
func (d *decoding) complete(c inboxstore.Claim, secret []byte) inboxstore.Claim {
	if sum := d.sent.Load(); sum != nil {
		c.Fingerprint = c.Fingerprint.With(sum.Keyed(secret))
	}
	if u := d.upgraded.Load(); u != nil {
		c.Upgraded = inboxstore.Upgraded(u.version, u.sum.Keyed(secret))
	}
	return c
}

func (d *delivery) undecoded() bool { return d.claim.Fingerprint.Content() == inboxstore.Undecoded }

// contentsAfter returns what must follow the handlers of new messages, or nil if all were decoded in time.
func (in *Inbox) contentsAfter(ds []*delivery) func(context.Context, *sqlx.Tx) error {
	if !slices.ContainsFunc(ds, (*delivery).undecoded) {
		return nil
	}
	return func(ctx context.Context, tx *sqlx.Tx) error { return in.storeContents(ctx, tx, unfinished(ds), nil) }
}

// storeContents follows the handlers of ds, whose claims were stored before they were decoded. rows are their parked rows.
func (in *Inbox) storeContents(ctx context.Context, tx *sqlx.Tx, ds []*delivery, rows []int64) (err error) {
	var (
		claims []*inboxstore.Claim
		secret []byte
	)
	for _, d := range ds {
		c := d.claim
		if d.hasSums() {
			if secret == nil {
				if secret, err = in.store.Secret(ctx, tx, in.name); err != nil {
					return err
				}
			}
			c = d.decoding.complete(c, secret)
		}
		claims = append(claims, &c)
	}
	return in.store.SetContent(ctx, tx, in.name, claims, rows)
}

// A conflictError ends the turn of an undecided message that differs from the first of its id.
type conflictError struct{ fingerprint inboxstore.Fingerprint }

func (*conflictError) Error() string {
	return ErrConflict.Error() + "; redrive to apply this one too, or discard it"
}

func (e *conflictError) setback() *inboxstore.Setback {
	return &inboxstore.Setback{Reason: inboxstore.ReasonConflict, Error: e.Error(), Fingerprint: e.fingerprint}
}

// compareInstead gives an undecided message a handler that only decodes and compares it. So a codec that fails is
// retried, timed and guarded as in any handler. If that handler succeeds, the message was a duplicate.
func (in *Inbox) compareInstead(d *delivery, p *inboxstore.Parked) {
	if d.route == nil {
		d.setback = new(conflictError).setback()
		return
	}
	claim, decoder := d.claim, d.route.decoder
	d.untimed = true // a duplicate has no deadline
	d.route = &route{Route: d.route.Route, one: func(ctx context.Context, tx *sqlx.Tx, m Message) error {
		c := claim
		if m.decoding != nil {
			// An event that is not valid can still be compared.
			if _, err := decoder.decode(ctx, m); err != nil && decoder.codec && m.decoding.sent.Load() == nil {
				return err
			}
			secret, err := in.store.Secret(ctx, tx, in.name)
			if err != nil {
				return err
			}
			c = m.decoding.complete(c, secret)
		}
		duplicate, err := in.store.DecideDuplicate(ctx, tx, p.ID, c)
		if err == nil && !duplicate {
			return &conflictError{c.Fingerprint}
		}
		return err
	}}
}

func conflictIn(err error) *conflictError {
	c, _ := errors.AsType[*conflictError](err)
	return c
}
