# A word count in awk, on Hadoop Streaming's protocol. The scripts are shipped because the commands name them.
input: data/
output: out/
mapper: {command: [awk, -f, words.awk]}
reducer: {command: [awk, -f, add.awk]}
