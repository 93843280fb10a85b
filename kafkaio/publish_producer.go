package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/initproducerid"
)

// An identity is a producer id and epoch. Its serial grows with each one that a session takes.
type identity struct {
	id     int64
	epoch  int16
	serial int
}

// A producer hands out a session's identities. They always come from Kafka: the database would
// repeat one after a restore, and the broker would then drop new batches as duplicates.
type producer struct {
	// renewing is held across a call to the coordinator; mu never is.
	renewing sync.Mutex
	mu       sync.Mutex
	current  identity
	takenAt  time.Time
	// txnID is empty for plain idempotence.
	txnID string
	// unfenceable means that a broker refused a batch for coming from a transactional id.
	unfenceable bool
}

// renewAfter is well inside the seven days after which Kafka forgets an idle transactional id.
const renewAfter = 12 * time.Hour

// errSuperseded ends a claim.
var errSuperseded = errors.New("another producer has taken this outbox's transactional id (a relay that took over, or one on a copy of the database)")

func (s *publishSession) BeginEpoch(ctx context.Context, outbox string) (bool, error) {
	p := &s.producer
	txnID := "postroom-" + outbox
	if p.unfenceable {
		txnID = ""
	}
	none := identity{id: -1, epoch: -1}
	got, err := s.initProducer(ctx, txnID, none)
	// An answer with an error code comes from a cluster that forbids the id or cannot keep it.
	if _, answered := errors.AsType[kafka.Error](err); answered && txnID != "" {
		txnID = ""
		got, err = s.initProducer(ctx, txnID, none)
	}
	if err != nil {
		return false, err
	}
	s.mu.Lock()
	s.streams, s.forgotten = map[streamID]*stream{}, identity{}
	s.mu.Unlock()
	got.serial = 1
	p.mu.Lock() // Routes may overlap
	defer p.mu.Unlock()
	p.current, p.takenAt, p.txnID = got, time.Now(), txnID
	return txnID != "", nil
}

// initProducer takes a new identity. Given the last one, the coordinator refuses a producer that
// has been replaced, so a stale relay cannot take the id back.
func (s *publishSession) initProducer(ctx context.Context, txnID string, last identity) (identity, error) {
	req := &initproducerid.Request{TransactionalID: txnID, TransactionTimeoutMs: 10_000, ProducerID: last.id, ProducerEpoch: last.epoch}
	deadline := time.Now().Add(s.client.timeout)
	for pause := newBackoff(); ; {
		res, err := s.askForIdentity(ctx, req)
		if err == nil {
			err = codeError(res.ErrorCode)
		}
		if err == nil {
			return identity{id: res.ProducerID, epoch: res.ProducerEpoch}, nil
		}
		passing := moving(err) || errors.Is(err, kafka.ConcurrentTransactions)
		if !passing || time.Now().After(deadline) || !pause.Sleep(ctx) {
			return identity{}, fmt.Errorf("get a producer id: %w", err)
		}
	}
}

func (s *publishSession) askForIdentity(ctx context.Context, req *initproducerid.Request) (*initproducerid.Response, error) {
	if req.TransactionalID == "" {
		return askAny[*initproducerid.Response](ctx, s.pool, req)
	}
	addr, err := s.pool.coordinator(ctx, kafka.CoordinatorKeyTypeTransaction, req.TransactionalID)
	if err != nil {
		return nil, err
	}
	return ask[*initproducerid.Response](ctx, s.pool, addr, req)
}

func (p *producer) identity() (current identity, old bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current, time.Since(p.takenAt) > renewAfter
}

// identityAfter returns an identity newer than spent, taking one if need be.
func (s *publishSession) identityAfter(ctx context.Context, spent identity) (identity, error) {
	p := &s.producer
	if current, _ := p.identity(); current.serial > spent.serial {
		return current, nil
	}
	p.renewing.Lock()
	defer p.renewing.Unlock()
	last, _ := p.identity()
	if last.serial > spent.serial {
		return last, nil
	}
	var (
		next identity
		err  error
	)
	switch {
	case p.txnID != "":
		next, err = s.initProducer(ctx, p.txnID, last)
	case last.epoch < math.MaxInt16-1:
		// The id is this session's alone. Keeping it has the broker refuse a batch that was given up.
		next = identity{id: last.id, epoch: last.epoch + 1}
	default:
		next, err = s.initProducer(ctx, "", identity{id: -1, epoch: -1})
	}
	if superseded(err) || errors.Is(err, kafka.TransactionalIDAuthorizationFailed) || errors.Is(err, kafka.InvalidProducerIDMapping) {
		return identity{}, fmt.Errorf("%w: %w", errSuperseded, err)
	}
	if err != nil {
		return identity{}, err
	}
	next.serial = last.serial + 1
	p.mu.Lock()
	defer p.mu.Unlock()
	p.current, p.takenAt = next, time.Now()
	return next, nil
}

func superseded(err error) bool {
	return errors.Is(err, kafka.InvalidProducerEpoch) || errors.Is(err, kafka.ProducerFenced)
}

// giveUpFencing makes the next claim a plain one, and reports whether this one was not.
func (p *producer) giveUpFencing() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unfenceable = true
	return p.txnID != ""
}
