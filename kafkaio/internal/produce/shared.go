package produce

import (
	"cmp"
	"math"

	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/kafkaio/internal/batch"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// A base is what does not depend on the outbox: connections, what is known of the brokers, and buffers.
// A lone session has one to itself.
type base struct {
	cfg    *Config
	pool   *broker.Pool
	router router
	sizes  requestSizes
	stalls stallTable
	// encoders are idle, by the class of request that they grew to fit. A sync.Pool would lose their
	// buffers to the collector many times a second.
	encoders [broker.LargeWrites + 1]chan *batch.Encoder
}

// Open returns a session with connections of its own.
func (p *Publisher) Open() transport.Session { return p.newBase(broker.NewPool(p.Cluster), 4).Open() }

// OpenShared returns connections for many sessions.
func (p *Publisher) OpenShared() transport.Shared {
	return p.newBase(broker.NewSharedPool(p.Cluster), 8)
}

func (p *Publisher) newBase(pool *broker.Pool, idleEncoders int) *base {
	b := &base{
		cfg: &p.Config, pool: pool,
		router: router{cfg: &p.Config, pool: pool, creations: map[string]*creation{}},
		sizes:  requestSizes{max: cmp.Or(p.Config.MaxRequestBytes, math.MaxInt32), header: requestHeader + len(p.Cluster.ClientID), taken: usualRequestBytes},
		stalls: stallTable{keepFor: 2 * pool.Timeout(), stalls: map[stallKey]*stall{}, probes: map[string]int{}},
	}
	for class := range b.encoders {
		b.encoders[class] = make(chan *batch.Encoder, idleEncoders)
	}
	return b
}

func (b *base) Open() transport.Session { return &session{base: b, producer: producer{pool: b.pool}} }

func (b *base) Close() { b.pool.Close() }

// smallWrite is the most bytes of messages in a request that counts as small.
const smallWrite = 32 << 10

// classOf is always the large class in a pool that is not shared, which has no use for two sets of encoders.
func (b *base) classOf(batches []transport.Batch) broker.Class {
	if !b.pool.Shared() {
		return broker.LargeWrites
	}
	const ownHeaders = 150
	size := 0
	for i := range batches {
		for _, m := range batches[i].Messages {
			if size += ownHeaders + len(m.Key) + len(m.Payload) + len(m.Headers); size > smallWrite {
				return broker.LargeWrites
			}
		}
	}
	return broker.SmallWrites
}

func (b *base) takeEncoder(class broker.Class) *batch.Encoder {
	select {
	case e := <-b.encoders[class]:
		return e
	default:
		return batch.NewEncoder(b.cfg.Source, b.cfg.Codec)
	}
}

func (b *base) keepEncoder(class broker.Class, e *batch.Encoder) {
	e.Reset()
	select {
	case b.encoders[class] <- e:
	default:
	}
}
