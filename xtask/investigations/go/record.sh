source "$(dirname "$0")/../server.sh"

flags=--async
go_mutex() { planted /reindex 0.8 ./gateway; }
go_channel() { aftermath=2.5 planted /rotate 0.8 ./gateway; }
go_backend() { planted /stall 0.8 ./gateway; }
go_starved() { aftermath=2.5 planted /thumbnails 0.8 env GOMAXPROCS=1 ./gateway; }
go_cgo() { aftermath=2.5 planted /expire 0.8 ./gateway; }
go_gc() { aftermath=4 planted /enlarge 0.2 env CACHE_ENTRIES=1000000 ./gateway; }
go_healthy() { healthy ./gateway; }
go_healthy_crowd() { healthy env MAILERS=100000 ./gateway; }

go_mutex_requests() { with_requests go_mutex; }
go_channel_requests() { with_requests go_channel; }
go_backend_requests() { with_requests go_backend; }
go_starved_requests() { with_requests go_starved; }
go_cgo_requests() { with_requests go_cgo; }
go_gc_requests() { with_requests go_gc; }
go_healthy_requests() { with_requests go_healthy; }

go_mutex_threads() { flags= go_mutex; }
go_backend_threads() { flags= go_backend; }
go_healthy_threads() { flags= go_healthy; }
go_mutex_hint() { flags=--requests go_mutex; }

GOCACHE=$BUILDS/go go build -o gateway "$scenario/gateway.go"
start_backends gateway
record_rows "$@"
