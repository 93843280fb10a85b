package avroform

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/twmb/avro/atype"

	"github.com/postroom/postroom/codec/registry/internal/jsontext"
)

// Null and an empty record take no bytes, so a few bytes can claim any number of them. A payload
// may hold one item of an array and valuesPerByte values for each of its bytes, and freeValues more.
const (
	freeValues    = 10_000
	valuesPerByte = 16
	maxJSON       = 128 << 20
	// A field's name is repeated for each record, so the JSON form has a bound of its own.
	freeJSON    = 4 << 20
	jsonPerByte = 32
)

var (
	errCutShort = errors.New("the payload is cut short, or a length in it is wrong")
	errTooMany  = errors.New("the payload claims far more values than it has bytes")
)

// ToJSON returns the JSON form of data, by this schema alone.
func (s *Schema) ToJSON(data []byte) ([]byte, error) {
	return read(s.framed(data), s.root, s.root, false)
}

// Resolve returns the JSON form that data has under reader, for encoding/json to decode. Members
// that are null are left out. A nil reader means the type that was written, without a union around it.
func (s *Schema) Resolve(reader *Schema, data []byte) ([]byte, error) {
	data = s.framed(data)
	r := s.root
	if reader != nil {
		r = reader.root
	} else if i, n := binary.Varint(data); n > 0 && i >= 0 && i < int64(len(r.branches)) {
		r = r.branches[i]
	}
	return read(data, s.root, r, true)
}

// framed adds the length that Confluent's serializers leave out when the whole schema is bytes.
func (s *Schema) framed(data []byte) []byte {
	if s.root.kind != atype.Bytes {
		return data
	}
	return append(binary.AppendVarint(nil, int64(len(data))), data...)
}

func read(data []byte, w, r *node, forGo bool) ([]byte, error) {
	d := reading{
		in: data, out: make([]byte, 0, 2*len(data)+64), forGo: forGo,
		values: freeValues + valuesPerByte*len(data), items: freeValues + len(data),
		maxOut: min(freeJSON+jsonPerByte*len(data), maxJSON),
	}
	if err := d.value(w, r, 0); err != nil {
		return nil, err
	}
	if len(d.in) > 0 {
		return nil, fmt.Errorf("the payload goes on for %d bytes after its value ends", len(d.in))
	}
	return d.out, nil
}

// A reading is one pass over a payload. In its methods w is the writer's type
// and r the reader's, which is nil for a value that the reader does not have.
type reading struct {
	in, out []byte
	forGo   bool
	// values and items are how many more there may be.
	values, items int
	maxOut        int
}

func (d *reading) value(w, r *node, depth int) error {
	switch d.values--; {
	case depth > jsontext.MaxDepth:
		return jsontext.ErrTooDeep
	case d.values < 0:
		return errTooMany
	case len(d.out) > d.maxOut:
		return fmt.Errorf("the payload would take more than %d bytes as JSON", d.maxOut)
	}
	var branch *node // the reader's, once it is known
	if w.kind == atype.Union {
		i, err := d.index(len(w.branches), "a union's branch")
		if err != nil {
			return err
		}
		if r == w {
			branch = w.branches[i]
		}
		w = w.branches[i]
	}
	if r == nil {
		return d.plain(w, nil, depth)
	}
	if branch == nil {
		if branch = match(w, r); branch == nil {
			return fmt.Errorf("the writer's %s does not fit this consumer's %s", w.describe(), r.describe())
		}
	}
	if r.kind != atype.Union || r.sole() != nil || branch.kind == atype.Null {
		return d.plain(w, branch, depth)
	}
	d.out = append(jsontext.AppendString(append(d.out, '{'), branch.label()), ':')
	err := d.plain(w, branch, depth)
	d.out = append(d.out, '}')
	return err
}

// plain reads a value of a type that is no union.
func (d *reading) plain(w, r *node, depth int) error {
	switch w.kind {
	case atype.Null:
		d.write(r, "null")
		return nil
	case atype.Boolean:
		b, err := d.take(1)
		if err != nil {
			return err
		}
		if b[0] > 1 {
			return errors.New("a boolean is neither 0 nor 1")
		}
		d.write(r, strconv.FormatBool(b[0] == 1))
		return nil
	case atype.Int, atype.Long:
		return d.integer(w, r)
	case atype.Float, atype.Double:
		return d.float(w, r)
	case atype.String, atype.Bytes, atype.Fixed:
		return d.bytes(w, r)
	case atype.Enum:
		return d.enum(w, r)
	case atype.Array, atype.Map:
		return d.blocks(w, r, depth)
	case atype.Record:
		return d.record(w, r, depth)
	}
	return fmt.Errorf("the schema does not define the type %s", w.kind)
}

func (d *reading) write(r *node, s string) {
	if r != nil {
		d.out = append(d.out, s...)
	}
}

func (d *reading) long() (int64, error) {
	v, n := binary.Varint(d.in)
	if n <= 0 {
		return 0, errCutShort
	}
	d.in = d.in[n:]
	return v, nil
}

func (d *reading) index(count int, of string) (int64, error) {
	i, err := d.long()
	if err == nil && (i < 0 || i >= int64(count)) {
		err = fmt.Errorf("%s is not one of the %d in the writer's schema", of, count)
	}
	return i, err
}

func (d *reading) take(n int64) (b []byte, err error) {
	if n < 0 || n > int64(len(d.in)) {
		return nil, errCutShort
	}
	b, d.in = d.in[:n], d.in[n:]
	return b, nil
}

func (d *reading) sized() ([]byte, error) {
	n, err := d.long()
	if err != nil {
		return nil, err
	}
	return d.take(n)
}

func (d *reading) integer(w, r *node) error {
	v, err := d.long()
	switch {
	case err != nil:
		return err
	case w.kind == atype.Int && v != int64(int32(v)):
		return errors.New("an int has more than 32 bits")
	case r == nil:
	case r.logical == atype.Date || isTimestamp(r):
		unit := w.logical // the writer knows what it counted
		if unit == "" {
			unit = r.logical
		}
		switch t, ok := timeOf(v, unit); {
		case ok:
			d.out = appendTime(d.out, t, unit)
		case d.forGo:
			return fmt.Errorf("a %s is outside the years 0 to 9999", unit)
		default: // such as Java's Long.MAX_VALUE for "never", in a field that the consumer may not have
			d.out = strconv.AppendInt(d.out, v, 10)
		}
	default:
		d.out = strconv.AppendInt(d.out, v, 10)
	}
	return err
}

func (d *reading) float(w, r *node) error {
	size := int64(8)
	if w.kind == atype.Float {
		size = 4
	}
	b, err := d.take(size)
	if err != nil || r == nil {
		return err
	}
	var v float64
	if size == 4 {
		v = float64(math.Float32frombits(binary.LittleEndian.Uint32(b)))
	} else {
		v = math.Float64frombits(binary.LittleEndian.Uint64(b))
	}
	switch {
	case !math.IsNaN(v) && !math.IsInf(v, 0):
		format := byte('f')
		if size := math.Abs(v); size != 0 && (size < 1e-6 || size >= 1e21) {
			format = 'e'
		}
		d.out = strconv.AppendFloat(d.out, v, format, -1, floatBits(r))
	case d.forGo:
		return errors.New("a number is NaN or infinite, which an event cannot hold")
	default:
		d.out = jsontext.AppendString(d.out, strconv.FormatFloat(v, 'g', -1, 64))
	}
	return nil
}

func floatBits(n *node) int {
	if n.kind == atype.Float {
		return 32
	}
	return 64
}

func (d *reading) bytes(w, r *node) (err error) {
	var b []byte
	if w.kind == atype.Fixed {
		b, err = d.take(int64(w.size))
	} else {
		b, err = d.sized()
	}
	switch {
	case err != nil, r == nil:
	case r.kind == atype.String:
		return d.text(b)
	case r.logical == atype.UUID:
		d.out = jsontext.AppendString(d.out, uuid.UUID(b).String())
	case r.logical == atype.Decimal && w.logical == atype.Decimal:
		d.out, err = appendDecimal(d.out, b, w.scale)
	case r.logical == atype.Decimal:
		d.out, err = appendDecimal(d.out, b, r.scale)
	default:
		d.out = append(base64.StdEncoding.AppendEncode(append(d.out, '"'), b), '"')
	}
	return err
}

func (d *reading) text(b []byte) error {
	if !utf8.Valid(b) {
		return errors.New("a string is not UTF-8")
	}
	d.out = jsontext.AppendString(d.out, b)
	return nil
}

func (d *reading) enum(w, r *node) error {
	i, err := d.index(len(w.symbols), "an enum's symbol")
	if err != nil || r == nil {
		return err
	}
	symbol := w.symbols[i]
	if !r.hasSymbol[symbol] {
		if symbol = r.defaultSymbol; symbol == "" {
			return fmt.Errorf("this consumer's enum %s lacks the symbol that was written, and has no default", r.name)
		}
	}
	d.out = jsontext.AppendString(d.out, symbol)
	return nil
}

// blocks reads an array or a map.
func (d *reading) blocks(w, r *node, depth int) error {
	var element *node
	if r != nil {
		element = r.element
	}
	opening, closing := "[", "]"
	if w.kind == atype.Map {
		opening, closing = "{", "}"
	}
	d.write(r, opening)
	for separator := ""; ; {
		count, err := d.long()
		if count < 0 && err == nil { // the block's size follows
			count = -count
			_, err = d.long()
		}
		switch {
		case err != nil:
			return err
		case count == 0:
			d.write(r, closing)
			return nil
		case count < 0 || count > int64(d.items):
			return errTooMany
		}
		d.items -= int(count)
		for range count {
			d.write(r, separator)
			separator = ","
			if w.kind == atype.Map {
				key, err := d.sized()
				if err == nil && r != nil {
					err = d.text(key)
				}
				if err != nil {
					return err
				}
				d.write(r, ":")
			}
			if err := d.value(w.element, element, depth+1); err != nil {
				return err
			}
		}
	}
}

func (d *reading) record(w, r *node, depth int) error {
	d.write(r, "{")
	var filled []bool
	if r != nil {
		filled = make([]bool, len(r.fields))
	}
	for _, f := range w.fields {
		var err error
		if i := readersField(f.name, w, r); i < 0 || filled[i] {
			err = d.value(f.node, nil, depth+1)
		} else {
			filled[i] = true
			err = d.member(r.fields[i].name, func() error { return d.value(f.node, r.fields[i].node, depth+1) })
		}
		if err != nil {
			return inField(f.name, err)
		}
	}
	for i, done := range filled {
		if f := r.fields[i]; !done {
			if err := d.member(f.name, func() error { return d.fallback(f) }); err != nil {
				return inField(f.name, err)
			}
		}
	}
	d.write(r, "}")
	return nil
}

func (d *reading) fallback(f *field) error {
	if f.fallback == nil {
		return errors.New("the writer's schema lacks it, and this consumer's has no default")
	}
	b, err := f.fallback()
	d.out = append(d.out, b...)
	return err
}

// member leaves a null out for Go, where it would allocate an embedded pointer or reach an UnmarshalJSON method.
func (d *reading) member(name string, value func() error) error {
	start := len(d.out)
	if d.out[start-1] != '{' {
		d.out = append(d.out, ',')
	}
	d.out = append(jsontext.AppendString(d.out, name), ':')
	from := len(d.out)
	err := value()
	if d.forGo && string(d.out[from:]) == "null" {
		d.out = d.out[:start]
	}
	return err
}

// readersField returns the place in r of the writer's field, or -1.
func readersField(name string, w, r *node) int {
	if r == nil {
		return -1
	}
	if i, ok := r.byName[name]; ok {
		return i
	}
	if i, ok := r.byAlias[name]; ok {
		if _, written := w.byName[r.fields[i].name]; !written {
			return i
		}
	}
	return -1
}

// How well a reader's type takes a writer's, by Avro's rules of resolution.
const (
	unfit = iota
	promoted
	sameShortName
	same
)

// match returns r, or its best branch, if that can take a value of w.
func match(w, r *node) (best *node) {
	candidates := r.branches
	if r.kind != atype.Union {
		candidates = []*node{r}
	}
	bestFit := unfit
	for _, c := range candidates {
		if f := fit(w, c); f > bestFit {
			best, bestFit = c, f
		}
	}
	return best
}

var promotions = map[string][]string{
	atype.Int:    {atype.Long, atype.Float, atype.Double},
	atype.Long:   {atype.Float, atype.Double},
	atype.Float:  {atype.Double},
	atype.String: {atype.Bytes},
	atype.Bytes:  {atype.String},
}

func fit(w, r *node) int {
	switch {
	case w == r:
		return same
	case w.logical != "" && r.logical != "" && w.logical != r.logical && (!isTimestamp(w) || !isTimestamp(r)):
		return unfit // the number would be read in another unit
	case w.kind != r.kind:
		if w.logical != atype.Decimal && r.logical != atype.Decimal && slices.Contains(promotions[w.kind], r.kind) {
			return promoted
		}
		return unfit
	case w.size != r.size:
		return unfit
	case w.name == r.name || slices.Contains(r.aliases, w.name):
		return same
	}
	_, short := splitName(w.name)
	if _, own := splitName(r.name); own == short || slices.Contains(r.aliases, short) {
		return sameShortName
	}
	return unfit
}

func (n *node) describe() string {
	switch {
	case len(n.branches) == 1:
		return n.sole().describe()
	case n.sole() != nil:
		return "optional " + n.sole().describe()
	case n.logical != "":
		return n.logical + " " + n.label()
	case n.name != "":
		return n.kind + " " + n.name
	}
	return n.kind
}
