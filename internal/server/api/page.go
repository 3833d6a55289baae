package api

import (
	"cmp"
	"strconv"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
)

// A page tracks one page of a list while a handler fills it. It is full at its size or at [engine.PageBytes].
type page struct {
	cursor int64 // where the previous page ended, which in most lists is a seq; 0 for the first page
	size   int

	entries, bytes int // what has been added so far
}

type pagedRequest interface {
	GetPageToken() string
	GetPageSize() int32
}

func pageOf(req pagedRequest) (page, error) {
	cursor, err := strconv.ParseInt(cmp.Or(req.GetPageToken(), "0"), 10, 64)
	if err != nil || cursor < 0 || req.GetPageSize() < 0 {
		return page{}, ca.Errorf(ca.BadRequest, "the page token or size is not valid").
			WithHint("pass next_page_token back unchanged, and a size from 1 to %d", maxPageSize)
	}
	size := cmp.Or(int(req.GetPageSize()), defaultPageSize)
	return page{cursor: cursor, size: min(size, maxPageSize)}, nil
}

// add counts an entry. If the entry fills the page, add returns the token of the next page, and otherwise "".
func (p *page) add(bytes int, cursor int64) string {
	p.entries++
	p.bytes += bytes
	if p.entries < p.size && p.bytes < engine.PageBytes {
		return ""
	}
	return strconv.FormatInt(cursor, 10)
}
