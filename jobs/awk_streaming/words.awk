{ for (i = 1; i <= NF; i++) print $i "\t1" }
END { print "reporter:counter:awk,lines," NR | "cat 1>&2" }
