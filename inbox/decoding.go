package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/inbox/internal/decide"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/state"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/wire/canon"
	"github.com/postroom/postroom/internal/wire/notes"
)

// A decoder belongs to a typed route whose messages can be compared only once they are decoded.
type decoder struct {
	// codec is whether payloads are in the hands of a codec of the user's.
	codec bool
	// decode returns a pointer to the event, and leaves its sums in the decoding of m.
	decode func(ctx context.Context, m Message) (any, error)
}

func (d *decoder) opaque() bool { return d != nil && d.codec }

// A decoding passes what was decoded between the inbox and a typed handler, either of which may do it.
// Its results are atomic, since a codec that was left behind may still finish.
type decoding struct {
	// payload is what it is the decoding of.
	payload []byte
	// tried is nil until the inbox starts its one try, and is closed when that is over. It belongs to whoever has the delivery.
	tried <-chan struct{}
	// early is the result of that try, until a run of the handler takes it.
	early atomic.Pointer[decoded]
	// sent is the sum of the event as the codec gave it, and upgraded that of its newest version.
	sent     atomic.Pointer[inboxstore.Sum]
	upgraded atomic.Pointer[upgradedSum]
}

// setDecoding also notes it in the message, which is all that a handler is given.
func (d *delivery) setDecoding(to *decoding) { d.decoding, notes.Of(&d.Message).Decoding = to, to }

func decodingOf(m *Message) *decoding {
	d, _ := notes.Of(m).Decoding.(*decoding)
	return d
}

type decoded struct {
	event any
	err   error
	// outage is whether err wraps ErrUnavailable. Asking that runs users' code, so it is done under the guard.
	outage bool
}

// Two upgraded events are compared only if they have one shape: the same version, and the same fields filled.
// An upgrade leaves empty what the older version did not say, and that must not make a repeat a conflict.
type upgradedSum struct{ shape, content inboxstore.Sum }

func upgradedSumOf(m *Message, version int, event any) *upgradedSum {
	var names []string
	content := sumOf(m, func(b []byte) (_ []byte, ok bool) {
		b, names, ok = canon.AppendFilled(b, event)
		return b, ok
	})
	return &upgradedSum{sumOf(m, func(b []byte) ([]byte, bool) { return fmt.Appendf(b, "%d%q", version, names), true }), content}
}

// earlyDecodeTime is how long claiming and parking wait for codecs. Their handlers decode what is left.
const earlyDecodeTime = time.Second

// decodeEarly starts to decode ds ahead of their handlers, so that their claims can hold their contents.
// A message that a process died of is left to its handler, whose crashes are counted.
func decodeEarly(ctx context.Context, ds []*delivery) {
	var (
		msgs     []Message
		decoders []*decoder
	)
	for _, d := range ds {
		if d.decoding != nil && !d.entry.Alone && d.decoding.tried == nil {
			msgs, decoders = append(msgs, d.forUsers()), append(decoders, d.route.decoder)
		}
	}
	if len(msgs) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, wait.Brief(ctx, earlyDecodeTime))
	for i := range msgs {
		decodingOf(&msgs[i]).tried = ctx.Done()
	}
	guard.Go("the codec", func() error { // after a panic the handler decodes again, and fails in the usual way
		defer cancel()
		for i, m := range msgs {
			event, err := decoders[i].decode(ctx, m)
			outage := errors.Is(err, ErrUnavailable)
			if late := ctx.Err(); late != nil {
				return late
			}
			decodingOf(&m).early.Store(&decoded{event, err, outage})
		}
		return nil
	})
}

// takeOutage returns the error of an early decoding that met an outage, or nil. The next run then decodes afresh.
func (d *decoding) takeOutage() error {
	if d == nil {
		return nil
	}
	early := d.early.Load()
	if early == nil || !early.outage {
		return nil
	}
	d.forget()
	return guard.Call("the codec", func() error { return early.err }) // which makes it safe to print
}

// forget lets the inbox try to decode again.
func (d *decoding) forget() {
	if d != nil {
		d.tried = nil
		d.early.Store(nil)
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
		c.Upgraded = inboxstore.Upgraded(u.shape.Keyed(secret), u.content.Keyed(secret))
	}
	return c
}

func (d *delivery) undecoded() bool { return d.claim.Fingerprint.Content() == inboxstore.Undecoded }

// completeClaims gives the claims of new messages their scopes, and their contents as far as they can be decoded now.
func completeClaims(ctx context.Context, store *inboxstore.Replica, ds []*delivery) (err error) {
	decodeEarly(ctx, ds)
	for _, d := range ds {
		if d.decoding != nil && d.decoding.tried != nil {
			<-d.decoding.tried
		}
		if d.claim.Scope, err = store.ScopeID(ctx, d.Topic, d.Type, d.retention); err != nil {
			return err
		}
		if d.hasSums() {
			secret, err := store.Secret(ctx)
			if err != nil {
				return err
			}
			d.claim = d.decoding.complete(d.claim, secret)
		}
	}
	return nil
}

// storeContents follows the handlers of ds, whose claims were stored before they were decoded. rows are their parked rows.
func storeContents(ctx context.Context, store *inboxstore.Replica, tx *inboxstore.HandlerTx, ds []*delivery, rows []int64) (err error) {
	var secret []byte
	if slices.ContainsFunc(ds, (*delivery).hasSums) {
		if secret, err = store.SecretIn(ctx, tx); err != nil {
			return err
		}
	}
	claims := make([]inboxstore.Claim, len(ds))
	for i, d := range ds {
		if claims[i] = d.claim; secret != nil && d.hasSums() {
			claims[i] = d.decoding.complete(d.claim, secret)
		}
	}
	return tx.SetContent(ctx, claims, rows)
}

// A conflictError ends the run of an undecided message that differs from the first of its id.
type conflictError struct {
	fingerprint inboxstore.Fingerprint
	// id is set if the message is not listed under it.
	id string
}

func (e *conflictError) Error() string {
	text := ErrConflict.Error() + "; redrive to apply this one too, or discard it"
	if e.id != "" {
		return fmt.Sprintf("its id is %q, and %s", e.id, text)
	}
	return text
}

func (d *delivery) parkAsConflict(e *conflictError) {
	d.parking, d.conflict = &decide.Parking{Reason: state.DeadConflict, Error: e.Error()}, e.fingerprint
}

// compareInstead gives a handler that only decodes and compares it to a message that is undecided, or whose found id is taken.
// So a codec that fails is retried, timed and guarded as in any handler. If that handler succeeds, the message was a duplicate.
func (d *delivery) compareInstead(store *inboxstore.Replica) {
	if d.route == nil {
		d.parkAsConflict(new(conflictError))
		return
	}
	row, claim, decoder := d.row.ID, d.claim, d.route.decoder
	found, topic, kind, retention := d.foundID(), d.Topic, d.Type, d.retention
	d.onlyCompared = true
	d.noDeadline = true // a duplicate has no deadline
	d.route = &route{Route: d.route.Route, id: d.route.id, one: func(ctx context.Context, tx pgtx.Tx, m Message) error {
		c := claim
		if sums := decodingOf(&m); sums != nil {
			// An event that is not valid can still be compared.
			if _, err := decoder.decode(ctx, m); err != nil && decoder.codec && sums.sent.Load() == nil {
				return err
			}
			secret, err := store.SecretIn(ctx, tx)
			if err != nil {
				return err
			}
			c = sums.complete(c, secret)
		}
		if found { // the row has another id
			status, err := store.ClaimBare(ctx, tx, topic, kind, retention, c, false)
			if err == nil && status != inboxstore.Duplicate {
				return &conflictError{id: c.ID}
			}
			return err
		}
		duplicate, err := store.DecideDuplicate(ctx, tx, row, c)
		if err == nil && !duplicate {
			return &conflictError{fingerprint: c.Fingerprint}
		}
		return err
	}}
}
