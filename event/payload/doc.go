// Package payload has the types and the JSON reader that `outboxgen import` writes its structs for.
//
// The reader differs from encoding/json where another team's schema demands it. A field is required unless it is
// tagged omitempty or omitzero, names must match in case, and null is never read as zero. These tags add to that:
//
//	payload:"nullable"  a required slice or map that may be null
//	payload:"extra"     a map that gets the members that no other field takes
//	payload:"oneof"     an alternative; the one that fits best is set
//	payload:"anyof"     an alternative; all that fit are set
//	payload:"value"     the whole value, where that is not an object
//	when:"kind=card"    what an alternative asks of the object's members, written as a URL's query
package payload
