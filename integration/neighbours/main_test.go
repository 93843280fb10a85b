//go:build !realkafka

package neighbours

import (
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }
