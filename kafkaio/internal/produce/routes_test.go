package produce

import (
	"testing"

	"github.com/segmentio/kafka-go"
)

func TestPartitioningAllocatesNothing(t *testing.T) {
	key := []byte("key")
	for _, balancer := range []kafka.Balancer{kafka.Murmur2Balancer{}, kafka.CRC32Balancer{}, &kafka.Hash{}} {
		partition := partitionFunc(balancer)
		if n := testing.AllocsPerRun(100, func() { partition(key, 12) }); n > 0 {
			t.Errorf("%T: %v allocations for a key", balancer, n)
		}
	}
}
