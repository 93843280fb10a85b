package wire

import "errors"

// ErrNotEncoded is for data that is not in a schema registry's wire format. It is here so that admin need not link the codec.
var ErrNotEncoded = errors.New("not in the schema registry's wire format")
