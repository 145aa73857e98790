drop table if exists sales;
create table sales (region text, cents integer);
insert into sales values ('north', 500), ('south', 125), ('north', 250), ('east', 80), ('south', 75);
