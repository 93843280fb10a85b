package shape

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
)

// A Format is what a field's outbox tag, or its type's outbox:format, says of a value. It changes schemas, never the JSON.
type Format struct {
	// Word is one of those below, or empty.
	Word             string
	Precision, Scale int
	// Name is the name of a record or an enum in Avro.
	Name string
}

// The words of a Format. All but the last two are Avro's logical types.
const (
	AsDecimal = "decimal"
	AsDate    = "date"
	AsUUID    = "uuid"
	AsMillis  = "timestamp-millis"
	AsMicros  = "timestamp-micros"
	AsNanos   = "timestamp-nanos"
	AsEnum    = "enum" // the type's constants are all of its values
	AsOpen    = "open" // they are not
)

// maxPrecision is that of PostgreSQL's numeric.
const maxPrecision = 1000

var (
	formatWords = []string{AsDate, AsUUID, AsMillis, AsMicros, AsNanos, AsEnum, AsOpen, "decimal(P,S)", "name=N"}
	formatPart  = regexp.MustCompile(`[^\s\pZ,(]+([\s\pZ]*\([^)]*\)?)?|\(`)
	decimalPart = regexp.MustCompile(`^decimal\s*\(\s*(\d{1,9})\s*(?:,\s*(\d{1,9})\s*)?\)$`)

	// AvroName matches the names that every Avro library takes for a type, a field or a symbol.
	AvroName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

// ParseFormat reads text such as "decimal(12,2)" or "enum name=Status".
func ParseFormat(text string) (Format, error) {
	var f Format
	for _, part := range formatPart.FindAllString(text, -1) {
		if name, ok := strings.CutPrefix(part, "name="); ok {
			if f.Name = name; !AvroName.MatchString(name) {
				return Format{}, fmt.Errorf("%q cannot be a name in Avro; use a-z, A-Z, 0-9 and '_', and no digit first", name)
			}
			continue
		}
		if f.Word != "" {
			return Format{}, fmt.Errorf("%s and %s exclude each other; keep one", f.Word, part)
		}
		switch f.Word = strings.ToLower(part); f.Word {
		case AsDate, AsUUID, AsMillis, AsMicros, AsNanos, AsEnum, AsOpen:
			continue
		}
		if !strings.HasPrefix(f.Word, AsDecimal) {
			return Format{}, fmt.Errorf("unknown format %q%s", part, diag.Hint(part, formatWords))
		}
		if m := decimalPart.FindStringSubmatch(f.Word); m != nil {
			f.Precision, _ = strconv.Atoi(m[1]) // they are digits
			f.Scale, _ = strconv.Atoi(m[2])     // or absent, for 0
		}
		if f.Word = AsDecimal; f.Precision < 1 || f.Precision > maxPrecision || f.Scale > f.Precision {
			return Format{}, fmt.Errorf("%s is not valid; write decimal(12,2) for 12 digits with 2 of them after the point, up to %d digits", part, maxPrecision)
		}
	}
	if f == (Format{}) {
		return f, errors.New("the format is empty" + diag.Hint("", formatWords))
	}
	return f, nil
}

// apply gives f to s, which holds no other value, and reports whether s can have it.
func (f Format) apply(s *Shape) bool {
	s.Format = f
	form := s.Form()
	// The user's word is taken for what a string holds, and for what an unknown marshaler writes.
	isText := form.Kind == String && !s.Quoted || form.Kind == Text || form.Kind == Custom && s.Schema == nil
	as := func(kind Kind) bool {
		if isText {
			s.Enum, s.Writes = nil, &Shape{Kind: kind, Nullable: s.Writes != nil && s.Writes.Nullable}
		}
		return isText || form.Kind == kind
	}
	switch f.Word {
	case AsDecimal:
		return s.Kind == Number || s.Quoted && s.Kind.IsInteger() && f.Scale == 0 || as(Decimal)
	case AsDate:
		return as(Date)
	case AsUUID:
		return as(UUID)
	case AsMillis, AsMicros, AsNanos:
		return as(Time)
	case AsEnum:
		return s.Enum != nil
	case AsOpen:
		return s.Kind == String || s.Kind.IsInteger()
	}
	return s.Enum != nil || form.Kind == Object
}

// suits ends the message about a format that a type cannot have.
func (f Format) suits() string {
	switch f.Word {
	case AsDecimal:
		return `decimal is for a decimal type, a string, a json.Number, or with scale 0 an integer tagged ",string"`
	case AsDate:
		return "date is for a string, or a type that is written as 2006-01-02, such as civil.Date"
	case AsUUID:
		return "uuid is for a string, or a type that is written as one"
	case AsMillis, AsMicros, AsNanos:
		return f.Word + " is for a time.Time, or a string in RFC 3339 form"
	case AsEnum, AsOpen:
		return f.Word + " is for a string or integer type that has constants and no marshaler"
	}
	return "name= is for a struct or an enum"
}
