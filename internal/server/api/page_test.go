package api

import (
	"testing"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func TestAPagesSizeAndToken(t *testing.T) {
	for request, want := range map[*pb.ListRecordsRequest]page{
		{}:                             {size: defaultPageSize},
		{PageSize: 7, PageToken: "42"}: {size: 7, cursor: 42},
		{PageSize: maxPageSize + 1}:    {size: maxPageSize},
	} {
		Equal(t, request.String(), Must(pageOf(request))(t), want)
	}
	for _, request := range []*pb.ListRecordsRequest{{PageSize: -1}, {PageToken: "-1"}, {PageToken: "next"}} {
		_, err := pageOf(request)
		FailsWith(t, err, ca.BadRequest, "next_page_token")
	}
}

func TestAPageFillsByEntriesOrByBytes(t *testing.T) {
	small := page{size: 2}
	Equal(t, "the token after one entry of two", small.add(1, 9), "")
	Equal(t, "the token after both entries", small.add(1, 8), "8")

	large := page{size: maxPageSize}
	Equal(t, "the token one byte below the limit", large.add(engine.PageBytes-1, 9), "")
	Equal(t, "the token at the limit", large.add(1, 8), "8")
}
