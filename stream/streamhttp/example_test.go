package streamhttp_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamhttp"
)

func Example() {
	supervisor, err := stream.NewSupervisor(stream.Define("orders", 0, func(context.Context, int, *stream.Setup) (stream.Pipeline, error) {
		return stream.FromSeq(func(func(int) bool) {}), nil
	}))
	if err != nil {
		log.Fatal(err)
	}
	mux, token := http.NewServeMux(), "read from the environment"

	control, err := streamhttp.Control(supervisor, streamhttp.BearerToken(token))
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/healthz", streamhttp.Health(supervisor, streamhttp.Limits{}))
	mux.Handle("/readyz", streamhttp.Readiness(supervisor))
	mux.Handle("/livez", streamhttp.Liveness(supervisor, streamhttp.Limits{}))
	mux.Handle("/streams", streamhttp.Streams(supervisor))
	mux.Handle("/streams/", control)

	answer := httptest.NewRecorder()
	mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/readyz", nil))
	fmt.Println(answer.Code, answer.Body)
	// Output:
	// 503 {
	//   "ok": false,
	//   "reasons": [
	//     "no stream is running"
	//   ]
	// }
}
