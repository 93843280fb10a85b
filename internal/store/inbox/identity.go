package inboxstore

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// A Fingerprint tells what a [Digest] cannot: that equal bytes are two events, or that other bytes are one.
// postroom.inbox_difference compares them. They are stored, so their hashes may never change.
type Fingerprint int64

// A Content is 40 bits of a hash of what a payload means.
type Content int64

// Contents that are no hashes.
const (
	Undecoded Content = 0
	Tombstone Content = 1
)

const (
	contentBits = 40
	contentMask = 1<<contentBits - 1
)

// NewFingerprint takes the source that the producer set, or nil, and whether the handler is for any topic.
func NewFingerprint(source []byte, anyTopic bool) (f Fingerprint) {
	if len(source) > 0 {
		sum := sha256.Sum256(source)
		f = Fingerprint(max(binary.BigEndian.Uint32(sum[:])>>9, 1)) << (contentBits + 1)
	}
	if anyTopic {
		f |= 1 << contentBits
	}
	return f
}

// With returns f with another content.
func (f Fingerprint) With(c Content) Fingerprint { return f&^contentMask | Fingerprint(c) }

// Content is [Undecoded] until [Fingerprint.With] has given one.
func (f Fingerprint) Content() Content { return Content(f & contentMask) }

// A Sum is the hash of a message's content. It must not leave the process, as values could be tried against it.
type Sum [sha256.Size]byte

// Plain is the Content of a payload that anyone who has the record can read.
func (s Sum) Plain() Content {
	return max(Content(binary.BigEndian.Uint64(s[:])&contentMask), Tombstone+1)
}

// Keyed is the Content of a payload that a codec may have decrypted.
func (s Sum) Keyed(secret []byte) Content {
	mac := hmac.New(sha256.New, secret)
	mac.Write(s[:])
	return Sum(mac.Sum(nil)).Plain()
}

// Upgraded is [Claim.Upgraded] for an event in its newest version. It is compared only with those of its shape.
func Upgraded(shape, c Content) int64 { return int64(shape&(1<<23-1))<<contentBits | int64(c) }

// mayBeUndated errs towards yes, since the database's clock has the last word.
func (c *Claim) mayBeUndated(now time.Time) bool { return micros(c.Time) == nil || c.Time.After(now) }

// The digest and the rest of the fingerprint keep a conflict, or a corrected payload, from describing another's claim.
const setContentSQL = `WITH decoded AS (
	SELECT decode(id, 'hex') AS id, digest, fingerprint, fingerprint >> 40 << 40 AS undecoded, NULLIF(upgraded, 0) AS upgraded
	FROM unnest($2::text::text[], $3::text::bigint[], $4::text::bigint[], $5::text::bigint[]) AS d (id, digest, fingerprint, upgraded)
), history AS (
	UPDATE postroom.parked p SET fingerprint = d.fingerprint FROM decoded d
	WHERE p.id = ANY ($6::text::bigint[]) AND (postroom.inbox_pack(p.message_id), p.digest, p.fingerprint) = (d.id, d.digest, d.undecoded)
)
UPDATE postroom.inbox i SET fingerprint = d.fingerprint, upgraded = d.upgraded FROM decoded d
WHERE i.id = ANY (ARRAY(SELECT id FROM decoded)) AND i.consumer_id = (SELECT id FROM postroom.consumer WHERE name = $1)
  AND (i.id, i.digest, i.fingerprint) = (d.id, d.digest, d.undecoded)`

// SetContent completes claims that were stored as [Undecoded], and those of the parked rows that are theirs.
// The transaction must have locked both.
func (t *HandlerTx) SetContent(ctx context.Context, claims []Claim, parked []int64) error {
	var (
		ids                             []string
		digests, fingerprints, upgraded []int64
	)
	for _, c := range claims {
		ids, digests = append(ids, pack(c.ID)), append(digests, c.Digest)
		fingerprints, upgraded = append(fingerprints, int64(c.Fingerprint)), append(upgraded, c.Upgraded)
	}
	_, err := t.replica.in(ctx, t.Tx).exec(setContentSQL, t.replica.cfg.Consumer,
		pgtx.Array(ids), pgtx.Array(digests), pgtx.Array(fingerprints), pgtx.Array(upgraded), pgtx.Array(parked))
	return err
}

// A duplicate is left as a row that only ever queued, so closing it leaves no history.
const decideDuplicateSQL = `UPDATE postroom.parked p SET undecided = false, reason = NULL, attempts = 0
FROM postroom.consumer c
WHERE p.id = $1 AND c.name = p.consumer
  AND postroom.inbox_seen_v2(c.id, postroom.inbox_pack(p.message_id), p.scope_id, $2, $3, $4, NULLIF($5::bigint, 0), true) = 'duplicate'`

// DecideDuplicate compares an undecided message, which tx has locked, with the others of its id. If it is a duplicate,
// follow with [HandlerTx.Finish].
func (r *Replica) DecideDuplicate(ctx context.Context, tx pgtx.Tx, row int64, c Claim) (bool, error) {
	n, err := r.in(ctx, tx).exec(decideDuplicateSQL, row, c.Digest, c.Fingerprint, c.version(), c.Upgraded)
	return n > 0, err
}
