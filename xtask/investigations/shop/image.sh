# Writes the shop's image to standard output as a tar archive. There is no registry to pull from, and
# the copies are private, so probing them touches no other process.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
mkdir -p root/{usr/{bin,sbin,lib,lib64,share},etc,app,data,tmp}
cd root
ln -s usr/bin usr/sbin usr/lib usr/lib64 .
chmod 1777 tmp
printf 'root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n' > etc/passwd
printf 'root:x:0:\nnogroup:x:65534:\n' > etc/group

cp "$(command -v busybox)" "$(command -v xz)" /usr/bin/python3 usr/bin
for name in sh sleep dd timeout rm; do ln -s busybox "usr/bin/$name"; done
# Debian's redis-server is a link to this program, which goes by its name.
cp "$(command -v redis-check-rdb)" usr/bin/redis-server
cp "$SERVERS/usr/sbin/nginx" usr/sbin
tar -C "$SERVERS" -c --exclude=bitcode --exclude='llvmjit*' --exclude=man usr/{lib,share}/postgresql | tar -x
stdlib=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
tar -C / -c --exclude='config-*' --exclude=test "${stdlib#/}" | tar -x
mkdir -p usr/share/zoneinfo
cp -r "$PYTHON_PACKAGES"/. "$here"/{shop.py,jobs.py,pricing.py,nginx.conf,schema.sql} "$here/../load.py" app

{ LD_LIBRARY_PATH=$SERVERS/usr/lib/x86_64-linux-gnu ldd usr/{bin,sbin}/* usr/lib/postgresql/*/bin/* \
    ".$stdlib"/lib-dynload/* $(find app -name '*.so') 2> /dev/null || true; } |
    grep -oP '\s\K/\S+(?= \(0x)' | grep -v "^$PWD" | sort -u |
    while read -r library; do install -D "$library" ".${library#"$SERVERS"}"; done
chmod -R a+rX .
tar -c .
