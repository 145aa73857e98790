BEGIN { FS = OFS = "\t" }
NR > 1 && ($1 "") != word { print word, total; total = 0 }
{ word = $1 ""; total += $2 }
END { if (NR) print word, total }
