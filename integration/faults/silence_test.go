//go:build faults

package faults

import (
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
)

type advertised struct {
	net.Listener
	addr net.Addr
}

func (a advertised) Addr() net.Addr { return a.addr }

// Every open connection goes silent at once, as when a NAT gateway is replaced. Timeouts have their default settings.
func TestRecovery_KafkaAndTheOutboxSilentTogether(t *testing.T) {
	var proxies []*netfault.Proxy
	kafka, err := kfake.NewCluster(kfake.NumBrokers(3), kfake.ListenFn(func(network, address string) (net.Listener, error) {
		l, err := new(net.ListenConfig).Listen(t.Context(), network, address)
		if err != nil {
			return nil, err
		}
		proxies = append(proxies, newProxy(t, l.Addr().String()))
		addr, err := net.ResolveTCPAddr("tcp", proxies[len(proxies)-1].Addr())
		return advertised{l, addr}, err
	}))
	testenv.Must(t, err)
	t.Cleanup(kafka.Close)
	source := newServer(t, "the outbox's database")
	w := newWorld(t, setup{source: source.db, sink: testenv.DB(t), brokers: kafka.ListenAddrs(), direct: kafka.ListenAddrs(),
		rate: 50, size: 4, forms: []string{"single", "shared"}})
	for range 3 {
		time.Sleep(time.Second) // the processes open their usual connections; nothing waits on it
		for _, p := range append(proxies, source.proxy) {
			p.Swallow()
		}
		w.recover("silence")
	}
	for _, r := range w.recoveries {
		if r.Took > 30*time.Second {
			t.Errorf("a recovery took %v", r.Took)
		}
	}
}
