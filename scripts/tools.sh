# shellcheck shell=bash
# Installs test tools into one folder and puts them on PATH. Sourced from the top of the checkout.

tools=${ALLUVIUM_TOOLS:-/var/tmp/alluvium-tools}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-/var/tmp/alluvium-target}
export PATH=$tools/venv/bin:$tools/minio/bin:$tools/debian/usr/bin:$tools/azurite/node_modules/.bin:$PATH
PATH=$tools/mc/bin:$PATH$(printf ":%s" "$tools"/{kcat,helm,kube-apiserver,etcd,docker-compose,initdb,pgbouncer}/bin)
export PYTHONDONTWRITEBYTECODE=1 RUFF_NO_CACHE=true MYPY_CACHE_DIR=$tools/mypy-cache

has() {
    command -v "$1" >/dev/null
}

missing() {
    echo "error: $1 is missing; put it on PATH, or install $2 so that this script can fetch it" >&2
    exit 1
}

need_python_packages() {
    cmp -s requirements-dev.txt "$tools/venv/installed.txt" && return
    python3 -m venv "$tools/venv"
    "$tools/venv/bin/pip" install --quiet --disable-pip-version-check -r requirements-dev.txt
    cp requirements-dev.txt "$tools/venv/installed.txt"
}

# Both take a program and its package.
install_from_conda() {
    has micromamba || missing "$1" micromamba
    micromamba create --quiet --yes --prefix "$tools/$1" --channel conda-forge "$2"
}

need_conda_program() {
    has "$1" || install_from_conda "$@"
}

need_minio() {
    need_conda_program minio minio-server
    # Midnight Commander is called mc too.
    [[ $(mc --version 2>&1) == *MinIO* ]] || install_from_conda mc minio-client
}

own_apt() {
    mkdir -p "$tools/apt/lists/partial" "$tools/apt/cache"
    (cd "$tools/apt" && apt-get -qq -o "Dir::State::Lists=$tools/apt/lists" -o "Dir::Cache=$tools/apt/cache" "$@")
}

# Unpacks the package instead of installing it: that needs no root, and starts no system service.
unpack_debian_package() {
    own_apt download "$1"
    dpkg-deb --extract "$tools/apt/$1"_*.deb "$tools/debian"
}

need_debian_program() {
    has "$1" && return
    has apt-get || missing "$1" apt-get
    own_apt update
    unpack_debian_package "$1"
}

# PgBouncer needs libraries that the machine may lack. They are unpacked too, and a wrapper points to them.
need_pgbouncer() {
    has pgbouncer && return
    need_debian_program pgbouncer
    local library libraries wrapper=$tools/pgbouncer/bin/pgbouncer
    libraries=$(own_apt install --simulate --no-install-recommends pgbouncer | awk '/^Inst lib/ { print $2 }')
    for library in $libraries; do
        unpack_debian_package "$library"
    done
    mkdir -p "$(dirname "$wrapper")"
    printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' \
        "$tools/debian/usr/lib/$(uname -m)-linux-gnu" "$tools/debian/usr/sbin/pgbouncer" >"$wrapper"
    chmod +x "$wrapper"
}

# The folder also holds the Java that this Trino needs, so it is kept off PATH.
need_trino() {
    export ALLUVIUM_TRINO=$tools/trino
    [[ -d $ALLUVIUM_TRINO ]] || install_from_conda trino trino-server=434
}

# Debian's kcat needs librdkafka, which need_debian_program would not bring.
need_kcat() {
    need_conda_program kcat kafkacat
}

# LibreOffice needs dozens of libraries, so it is installed, which takes root. Without it, its tests are skipped.
need_libreoffice() {
    if has soffice || [[ $EUID -ne 0 ]] || ! has apt-get; then
        return
    fi
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes --no-install-recommends libreoffice-calc-nogui >/dev/null
}

# The version is pinned because 3.37 needs Node 22.
need_azurite() {
    has azurite-blob && return
    has npm || missing azurite-blob npm
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$tools/azurite" azurite@3.35.0
}

# Takes a folder and Maven coordinates, and copies those jars and all that they need into the folder.
fetch_jars() {
    local folder=$1 project=$tools/maven coordinates group artifact version
    shift
    has java || missing "$1" "Java 17 or later"
    [[ -d $folder ]] && return
    has mvn || missing "$1" Maven
    mkdir -p "$project" "$(dirname "$folder")"
    {
        echo "<project><modelVersion>4.0.0</modelVersion>"
        echo "<groupId>alluvium</groupId><artifactId>test-tools</artifactId><version>0</version><dependencies>"
        for coordinates in "$@"; do
            IFS=: read -r group artifact version <<<"$coordinates"
            echo "<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId>"
            echo "<version>$version</version></dependency>"
        done
        echo "</dependencies></project>"
    } >"$project/pom.xml"
    rm -rf "$project/target"
    mvn --quiet --batch-mode --file "$project/pom.xml" -Dmaven.repo.local="$project/repository" \
        org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies
    mv "$project/target/dependency" "$folder"
}

# Apache Kafka's broker. The tests start it with the `java` on PATH.
need_kafka() {
    local version=4.4.0
    export ALLUVIUM_KAFKA_JARS=$tools/kafka/$version
    fetch_jars "$ALLUVIUM_KAFKA_JARS" "org.apache.kafka:kafka_2.13:$version" org.slf4j:slf4j-simple:1.7.36
}

# Spark's Delta connector. The 4.2 in its name is the version of PySpark in requirements-dev.txt.
need_delta_spark() {
    local version=4.4.1
    export ALLUVIUM_DELTA_JARS=$tools/delta-spark/$version
    fetch_jars "$ALLUVIUM_DELTA_JARS" "io.delta:delta-spark_4.2_2.13:$version"
}

# Spark's connectors for Kafka and Avro, at the version of PySpark in requirements-dev.txt.
need_spark_connectors() {
    local version=4.2.0
    export ALLUVIUM_SPARK_JARS=$tools/spark-connectors/$version
    fetch_jars "$ALLUVIUM_SPARK_JARS" org.apache.spark:spark-{sql-kafka-0-10,avro}_2.13:$version
}

# Unity Catalog's server. Armeria is pinned because the version that it names is not on every mirror of Maven Central.
need_unity() {
    local version=0.8.0
    export ALLUVIUM_UNITY_JARS=$tools/unity/$version
    fetch_jars "$ALLUVIUM_UNITY_JARS" "io.unitycatalog:unitycatalog-server:$version" \
        com.linecorp.armeria:armeria:1.36.0 com.linecorp.armeria:armeria-prometheus1:1.36.0
}
