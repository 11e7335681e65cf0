name: build_once
